// What a Vulkan device must and may offer, and turning it on.
#include <string.h>

#include "runtime/drivers/vulkan/device.h"

enum { MAX_FAMILIES = 16, MAX_SHAPES = 256, LONGEST_SIDE = 16, ACCUMULATORS_PER_THREAD = 8 };

// VK_KHR_cooperative_matrix is newer than the headers of some distributions, so it is spelled out.
#define MATRIX_FEATURES_TYPE ((VkStructureType)1000506000)
#define MATRIX_SHAPE_TYPE ((VkStructureType)1000506001)
enum { COMPONENT_F16 = 0, COMPONENT_F32 = 1, SCOPE_SUBGROUP = 3 };

typedef struct {
  VkStructureType type;
  void *next;
  VkBool32 has_matrices, has_robust_access;
} matrix_features_t;

typedef struct {
  VkStructureType type;
  void *next;
  uint32_t rows, columns, depth, left, right, sum, result, saturates, scope;
} offered_shape_t;

typedef VkResult(VKAPI_PTR *list_shapes_t)(VkPhysicalDevice, uint32_t *, offered_shape_t *);

static const char *const matrix_extensions[] = {"VK_KHR_cooperative_matrix",
                                                "VK_EXT_subgroup_size_control"};

typedef struct {
  VkPhysicalDeviceFeatures2 core;
  VkPhysicalDeviceVulkan11Features first;
  VkPhysicalDeviceVulkan12Features second;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
  matrix_features_t matrices;
} features_t;

typedef struct {
  VkPhysicalDeviceProperties2 core;
  VkPhysicalDeviceVulkan11Properties first;
  VkPhysicalDeviceVulkan12Properties second;
} properties_t;

static void chain(features_t *features, bool with_matrices) {
  *features = (features_t){
      {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &features->first},
      {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &features->second},
      {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
       with_matrices ? &features->subgroups : NULL},
      {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT, &features->matrices},
      {MATRIX_FEATURES_TYPE}};
}

static void read_features(VkPhysicalDevice physical, bool with_matrices, features_t *out) {
  chain(out, with_matrices);
  ey_vk.GetPhysicalDeviceFeatures2(physical, &out->core);
}

static void read_properties(VkPhysicalDevice physical, properties_t *out) {
  *out = (properties_t){{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &out->first},
                        {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &out->second},
                        {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES}};
  ey_vk.GetPhysicalDeviceProperties2(physical, &out->core);
}

const char *ey_vulkan_lacking(VkPhysicalDevice physical) {
  properties_t properties;
  features_t features;
  ey_vk.GetPhysicalDeviceProperties(physical, &properties.core.properties);
  if (properties.core.properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
  read_properties(physical, &properties);
  read_features(physical, false, &features);
  if (!properties.second.shaderSignedZeroInfNanPreserveFloat32)
    return "shaderSignedZeroInfNanPreserveFloat32";
  if (!features.core.features.shaderInt64) return "shaderInt64";
  if (!features.first.storageBuffer16BitAccess) return "storageBuffer16BitAccess";
  if (!features.second.storageBuffer8BitAccess) return "storageBuffer8BitAccess";
  if (!features.second.bufferDeviceAddress) return "bufferDeviceAddress";
  return features.second.timelineSemaphore ? NULL : "timelineSemaphore";
}

static bool has_matrix_extensions(const ey_vulkan_device_t *device) {
  uint32_t count = 0, found = 0;
  ey_vk.EnumerateDeviceExtensionProperties(device->physical, NULL, &count, NULL);
  VkExtensionProperties *extensions = ey_allocate(device->heap, count + 1, sizeof *extensions);
  if (!extensions) return false;
  ey_vk.EnumerateDeviceExtensionProperties(device->physical, NULL, &count, extensions);
  for (uint32_t i = 0; i < count; i++)
    for (size_t j = 0; j < EY_COUNT_OF(matrix_extensions); j++)
      found += strcmp(extensions[i].extensionName, matrix_extensions[j]) == 0;
  ey_free(device->heap, extensions);
  return found == EY_COUNT_OF(matrix_extensions);
}

static bool has_matrix_features(const ey_vulkan_device_t *device, const properties_t *properties) {
  if (!has_matrix_extensions(device)) return false;
  features_t features;
  read_features(device->physical, true, &features);
  return features.matrices.has_matrices && features.subgroups.computeFullSubgroups &&
         features.second.shaderFloat16 && features.second.vulkanMemoryModel &&
         features.second.vulkanMemoryModelDeviceScope &&
         properties->second.shaderRoundingModeRTEFloat16;
}

static bool is_usable_side(uint32_t side) { return side >= 8 && LONGEST_SIDE % side == 0; }

static bool is_usable(const offered_shape_t *shape, uint32_t subgroup_size) {
  return shape->left == COMPONENT_F16 && shape->right == COMPONENT_F16 &&
         shape->sum == COMPONENT_F32 && shape->result == COMPONENT_F32 &&
         shape->scope == SCOPE_SUBGROUP && !shape->saturates && is_usable_side(shape->rows) &&
         is_usable_side(shape->columns) && is_usable_side(shape->depth) &&
         shape->rows * shape->columns <= ACCUMULATORS_PER_THREAD * subgroup_size;
}

static bool has_room_for_fragments(const properties_t *properties) {
  const VkPhysicalDeviceLimits *limits = &properties->core.properties.limits;
  return properties->first.subgroupSize == EY_VULKAN_FRAGMENT_LANES &&
         (properties->first.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) &&
         limits->maxComputeWorkGroupInvocations >= EY_VULKAN_FRAGMENT_THREADS &&
         limits->maxComputeSharedMemorySize >= EY_VULKAN_FRAGMENT_SHARED_BYTES;
}

// Takes the largest shape that kernels can use, if any. Gives whether that of fragments is there.
static bool choose_shape(ey_vulkan_device_t *device, uint32_t subgroup_size) {
  list_shapes_t list = (list_shapes_t)ey_vk.GetInstanceProcAddr(
      ey_vk.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  offered_shape_t shapes[MAX_SHAPES];
  uint32_t count = MAX_SHAPES;
  for (uint32_t i = 0; i < count; i++) shapes[i] = (offered_shape_t){MATRIX_SHAPE_TYPE};
  if (!list || list(device->physical, &count, shapes) < 0) return false;
  ey_vulkan_matrix_shape_t *best = &device->matrices;
  bool has_fragment_shape = false;
  for (const offered_shape_t *shape = shapes; shape < shapes + count; shape++) {
    if (!is_usable(shape, subgroup_size)) continue;
    has_fragment_shape |= shape->rows == 16 && shape->columns == 8 && shape->depth == 16;
    if (shape->rows * shape->columns * shape->depth > best->rows * best->columns * best->depth)
      *best = (ey_vulkan_matrix_shape_t){subgroup_size, shape->rows, shape->columns, shape->depth};
  }
  return has_fragment_shape;
}

// A family without graphics does not queue behind a desktop's drawing.
static ey_status_t choose_family(ey_vulkan_device_t *device) {
  VkQueueFamilyProperties families[MAX_FAMILIES];
  uint32_t count = MAX_FAMILIES;
  ey_vk.GetPhysicalDeviceQueueFamilyProperties(device->physical, &count, families);
  int best = 0;
  for (uint32_t i = 0; i < count; i++) {
    int score = 1 + 2 * (families[i].timestampValidBits != 0) +
                !(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT);
    if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) || score <= best) continue;
    best = score;
    device->family = i;
    device->timestamp_bits = families[i].timestampValidBits;
  }
  return best ? NULL : ey_status_make(EY_UNAVAILABLE, "the Vulkan device has no compute queue");
}

// A software device emulates cooperative matrices more slowly than it runs plain code, so it uses
// them only on request.
static ey_status_t examine(ey_vulkan_device_t *device, ey_vulkan_wishes_t wishes) {
  properties_t properties;
  features_t features;
  read_properties(device->physical, &properties);
  read_features(device->physical, false, &features);
  ey_vk.GetPhysicalDeviceMemoryProperties(device->physical, &device->memories);
  device->limits = properties.core.properties.limits;
  device->largest_allocation = properties.first.maxMemoryAllocationSize;
  device->has_f64 = features.core.features.shaderFloat64 &&
                    properties.second.shaderSignedZeroInfNanPreserveFloat64;
  device->cuts_loops_short = properties.second.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  device->is_software = properties.core.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  bool has_matrices = (wishes.matrices < 0 ? !device->is_software : wishes.matrices) &&
                      has_matrix_features(device, &properties);
  bool has_fragment_shape = has_matrices && choose_shape(device, properties.first.subgroupSize);
  device->has_fragments =
      wishes.fragments && has_fragment_shape && has_room_for_fragments(&properties);
  if (wishes.matrices == 1 && !device->matrices.rows)
    return ey_status_make(EY_UNAVAILABLE, "the Vulkan device has no cooperative matrices of f16");
  if (wishes.fragments == 1 && !device->has_fragments)
    return ey_status_make(
        EY_UNAVAILABLE, "the Vulkan device has no matrices with fragments, or they are turned off");
  return choose_family(device);
}

ey_status_t ey_vulkan_create_device(ey_vulkan_device_t *device, ey_vulkan_wishes_t wishes) {
  const char *missing = ey_vulkan_lacking(device->physical);
  if (missing)
    return ey_status_make(EY_UNAVAILABLE, "the Vulkan device lacks %s%s", missing,
                          ey_vulkan_has_renderdoc()
                              ? "; under RenderDoc it also needs bufferDeviceAddressCaptureReplay"
                              : "");
  EY_TRY(examine(device, wishes));
  bool has_matrices = device->matrices.rows != 0;
  features_t wanted;
  chain(&wanted, has_matrices);
  wanted.core.features.shaderInt64 = wanted.first.storageBuffer16BitAccess = VK_TRUE;
  wanted.second.storageBuffer8BitAccess = wanted.second.bufferDeviceAddress =
      wanted.second.timelineSemaphore = VK_TRUE;
  wanted.core.features.shaderFloat64 = device->has_f64;
  wanted.second.shaderFloat16 = wanted.second.vulkanMemoryModel =
      wanted.second.vulkanMemoryModelDeviceScope = wanted.subgroups.computeFullSubgroups =
          wanted.matrices.has_matrices = has_matrices;
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = device->family, .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {
      VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      &wanted.core,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = has_matrices ? EY_COUNT_OF(matrix_extensions) : 0,
      .ppEnabledExtensionNames = matrix_extensions};
  return EY_VK(CreateDevice, device->physical, &info, NULL, &device->handle);
}
