# The front door to the CMake build. Each target installs what it needs, and says so.
#
#   make           build/eyrie and the libraries
#   make demo      compile a small trained model and show its predictions
#   make web       the npm package and its example page, in build/web
#   make test      the tests, with a sample of each long sweep
#   make test-sweeps  the rest of those sweeps
#   make test-cuda  the CUDA tests; with no GPU, each one compiles its kernels
#   make test-ports  other processors and systems, under qemu and wine or only compiled
#   make test-web  WebGPU, and the npm package in Node and Chromium
#   make test-adoption  the slow tests: PyTorch, JAX and clean installs
#   make test-answers   100,000 random programs, and the other long checks of results
#   make lint      formatting, the direction of includes, clang-tidy, ruff and mypy
#   make sanitize  the C tests under the address, undefined-behaviour and thread sanitizers
#   make soak      eight threads and failing semaphores, for ten minutes under the thread sanitizer
#   make fuzz      fuzz each file reader for ten minutes
#   make conformance-onnx  all of onnx's node tests, and rewrite docs/onnx-operators.md
#   make conformance-onnx-models  export real architectures, and compare with ONNX Runtime
#   make conformance-mlir  the StableHLO and IREE suites, and rewrite the tables of docs/mlir.md
#   make conformance-pytorch  compare with eager mode on the samples of Core ATen's operators
#   make bench     time real models against the peers, and rewrite docs/performance.md
#   make bench-pytorch  time torch.compile beside Inductor, and rewrite docs/pytorch.md
#   make bench-libraries  time libraries on ONNX Runtime and on Eyrie, and rewrite docs/onnxruntime.md
#   make gpu       on an NVIDIA machine: test CUDA and Vulkan, and time them against PyTorch;
#                  its parts are gpu-tests, gpu-conformance, gpu-products, gpu-networks,
#                  gpu-operators and gpu-decoder
#
# Python packages go into .venv. To use an interpreter that already has them, set PYTHON.

BUILD ?= build
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
ifdef PYTHON
python_packages =
else
PYTHON = .venv/bin/python
python_packages = .venv/$(1).installed
endif

.PHONY: all demo web test-build test test-sweeps test-cuda test-ports test-web test-answers test-adoption lint format sanitize soak fuzz conformance-onnx conformance-onnx-models conformance-mlir conformance-pytorch bench bench-pytorch bench-libraries gpu gpu-tests gpu-conformance gpu-products gpu-networks gpu-operators gpu-decoder clean

all:
	@scripts/install-packages build
	@test -e $(BUILD)/build.ninja || cmake -B $(BUILD) -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD)

demo: all
	$(BUILD)/eyrie compile examples/digits/digits.onnx -o $(BUILD)/digits.eyr
	$(BUILD)/digits $(BUILD)/digits.eyr examples/digits/samples.csv

web: all
	@scripts/install-packages web
	@cmake -S web -B $(BUILD)/web -G Ninja --log-level=WARNING
	@cmake --build $(BUILD)/web
	$(BUILD)/eyrie compile examples/digits/digits.onnx -o $(BUILD)/web/example/digits.eyr \
	  --target=webgpu,cpu --iree-llvmcpu-target-triple=wasm32-unknown-unknown

test-build: $(call python_packages,tests)
	@scripts/install-packages build test
	@cmake -B $(BUILD) -G Ninja --log-level=WARNING -DEYRIE_BUILD_TESTS=ON -DEYRIE_PYTHON=ON \
	  -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')" $(CMAKE_FLAGS)
	@cmake --build $(BUILD)

test: test-build
	cd $(BUILD) && ctest --output-on-failure --timeout 300 -j 2
	EYRIE_BUILD=$(BUILD) $(PYTHON) -m pytest -n auto -m 'not sweep' $(PYTEST_FLAGS)

test-sweeps: test-build
	EYRIE_BUILD=$(BUILD) $(PYTHON) -m pytest -n auto -m sweep $(PYTEST_FLAGS)

test-cuda: test-build
	EYRIE_BUILD=$(BUILD) EYRIE_COMPILE_CUDA=1 $(PYTHON) -m pytest -n auto -k cuda $(PYTEST_FLAGS)

test-ports: test-build $(call python_packages,tests/cross)
	@scripts/install-packages extra ports
	EYRIE_BUILD=$(BUILD) $(PYTHON) -m pytest -n auto tests/cross $(PYTEST_FLAGS)

test-web: test-build web $(call python_packages,tests/web)
	@scripts/install-packages extra
	EYRIE_BUILD=$(BUILD) EYRIE_TARGETS=webgpu $(PYTHON) -m pytest -n auto tests/web \
	  tests/passes/test_hazards.py -k 'web' $(PYTEST_FLAGS)

random_programs = EYRIE_BUILD=$(BUILD) PYTHONPATH=tests $(PYTHON) -m conformance.random_programs
test-answers: test-build
	EYRIE_BUILD=$(BUILD) EYRIE_SLOW=1 $(PYTHON) -m pytest tests/passes/test_hazards.py tests/import/test_narrow_types.py \
	  tests/import/test_lapack.py
	$(random_programs) vmvx 0 97000
	$(random_programs) vmvx 1000000 1003000
	$(random_programs) cpu 0 3000
	$(random_programs) cpu 1000000 1001000
	$(random_programs) cpu 3000 3500 --iree-llvmcpu-target-cpu=x86-64
	$(random_programs) vulkan 0 200
	$(random_programs) vulkan 1000000 1000150

# The libraries that use ONNX Runtime pin versions of their own, so they get an environment of their own.
LIBRARIES_PYTHON = $(BUILD)/libraries/bin/python
$(BUILD)/libraries/installed: bench/library_requirements.txt
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install -q -r $<
	@touch $@

test-adoption: test-build $(call python_packages,tests/adoption) $(BUILD)/libraries/installed
	@scripts/install-packages extra adoption
	EYRIE_BUILD=$(BUILD) EYRIE_LIBRARIES_PYTHON=$(LIBRARIES_PYTHON) $(PYTHON) -m pytest tests/adoption $(PYTEST_FLAGS)

lint: all $(call python_packages,tests)
	@scripts/install-packages lint
	scripts/lint $(PYTHON) $(BUILD)

format: $(call python_packages,tests)
	scripts/lint $(PYTHON) --format

sanitize:
	@scripts/install-packages build test
	scripts/sanitize $(BUILD)

soak:
	@scripts/install-packages build test
	scripts/sanitize $(BUILD) --soak

fuzz: all $(call python_packages,tests)
	@scripts/install-packages test fuzz
	@cmake -B $(BUILD)/fuzz -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=clang -DEYRIE_FUZZ=ON \
	  -DEYRIE_SANITIZE=address,undefined -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-O1 \
	  -DEYRIE_GPU_DRIVERS=OFF
	@cmake --build $(BUILD)/fuzz --target fuzzers
	EYRIE_BUILD=$(BUILD) PYTHONPATH=tests $(PYTHON) -m fuzz $(FUZZ_FLAGS)

conformance-onnx: all $(call python_packages,tests)
	EYRIE_BUILD=$(BUILD) PYTHONPATH=tests $(PYTHON) -m conformance.onnx_nodes --update-docs

conformance-onnx-models: all $(call python_packages,tests) $(call python_packages,bench)
	EYRIE_BUILD=$(BUILD) PYTHONPATH=tests $(PYTHON) -m conformance.onnx_models

conformance-mlir: all $(call python_packages,tests)
	EYRIE_BUILD=$(BUILD) PYTHONPATH=tests $(PYTHON) -m conformance.mlir_suites --update-docs

conformance-pytorch: test-build $(call python_packages,tests/adoption)
	PYTHONPATH=tests:$(BUILD)/python $(PYTHON) -m conformance.torch_operators

bench: test-build $(call python_packages,bench)
	@scripts/install-packages bench
	EYRIE_BUILD=$(BUILD) $(PYTHON) -m bench export
	EYRIE_BUILD=$(BUILD) $(PYTHON) -m bench peers --update-docs
	EYRIE_BUILD=$(BUILD) $(PYTHON) -m bench.families --update-docs
	PYTHONPATH=$(BUILD)/python $(PYTHON) -m bench.operators --draws=16 --update-docs
	EYRIE_BUILD=$(BUILD) PYTHONPATH=$(BUILD)/python $(PYTHON) -m bench.tflite --update-docs

bench-pytorch: test-build $(call python_packages,bench)
	EYRIE_BUILD=$(BUILD) PYTHONPATH=$(BUILD)/python $(PYTHON) -m bench.pytorch --again --update-docs

bench-libraries: test-build $(BUILD)/libraries/installed
	PYTHONPATH=$(BUILD)/python $(LIBRARIES_PYTHON) -m bench.libraries $(BUILD)/library-files --update-docs

gpu: gpu-tests gpu-conformance gpu-products gpu-networks gpu-operators gpu-decoder

gpu-tests: test-build
	cd $(BUILD) && ctest --output-on-failure --timeout 300 -R 'conformance|collective'
	EYRIE_BUILD=$(BUILD) $(PYTHON) -m pytest -n auto -k 'cuda or vulkan or nvidia'

gpu-conformance: all $(call python_packages,tests)
	EYRIE_BUILD=$(BUILD) PYTHONPATH=tests $(PYTHON) -m conformance.onnx_nodes --target=cuda --device=cuda
	test ! -d "$${EYRIE_CONFORMANCE:-../shared/conformance}" || \
	  EYRIE_BUILD=$(BUILD) PYTHONPATH=tests $(PYTHON) -m conformance.mlir_suites --target=cuda

gpu-products gpu-networks gpu-operators: test-build $(call python_packages,bench)
	EYRIE_BUILD=$(BUILD) PYTHONPATH=$(BUILD)/python $(PYTHON) -m bench.gpu $(@:gpu-%=%) --vulkan

gpu-decoder: test-build $(call python_packages,bench)
	EYRIE_BUILD=$(BUILD) PYTHONPATH=$(BUILD)/python $(PYTHON) -m bench.gpu.decoder

clean:
	rm -rf $(BUILD)

.venv/%.installed: %/requirements.txt
	@scripts/install-packages test
	@echo "Installing the Python packages of $< into .venv"
	@test -e .venv/bin/pip || python3 -m venv .venv
	@.venv/bin/pip install --quiet --no-compile --requirement $<
	@mkdir -p $(@D) && touch $@
