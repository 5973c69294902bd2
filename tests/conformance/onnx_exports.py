"""Real architectures, each exported to an ONNX file with inputs to call it on.

A recipe takes the path to write, and returns a list of calls. Each call is a list of arrays.
A name with "int8" in it marks quantised activations, which magnify rounding.
"""

import shutil

import numpy as np
import onnx
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer
from onnxruntime.transformers import optimizer

RECIPES = {}
# With full bytes for weights, ONNX Runtime's products saturate on an x86 that lacks VNNI.
SEVEN_BITS = {"reduce_range": True}
BATCH_AND_LENGTH = {0: "batch", 1: "length"}
IMAGE_SIZES = {0: "batch", 2: "height", 3: "width"}


def recipe(function):
    RECIPES[function.__name__] = function
    return function


class Wrapped(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def export(path, model, call, calls, dynamic=None, *, dynamo=False, opset=None):
    """`dynamic` names the open axes of each input. The first call is the example."""
    dynamic = dynamic or [{} for _ in calls[0]]
    names = [f"input{i}" for i in range(len(dynamic))]
    axes = dict(zip(names, dynamic, strict=True))
    settings = {"dynamic_shapes": (tuple(dynamic),)} if dynamo else {"dynamic_axes": axes}
    with torch.no_grad():
        torch.onnx.export(
            Wrapped(model, call).eval(),
            tuple(calls[0]),
            path,
            input_names=names,
            dynamo=dynamo,
            opset_version=opset or (20 if dynamo else 17),
            verbose=False,
            **settings,
        )
    return [[tensor.numpy() for tensor in inputs] for inputs in calls]


def tokens(batch, length):
    return torch.randint(3, 99, (batch, length))


def padded_tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length - length // 4 :] = 0
    return [tokens(batch, length), mask]


def seeded(model):
    """Moves biases and norm weights off their defaults, which would hide mistakes."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += torch.randn_like(parameter) / 10
    return model


def calibrated(model, sample):
    """Gives batch normalisations the statistics of a sample, so that values keep their size."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        seeded(model).train()(sample)
    return model


def small(kind, **settings):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"intermediate_size": 160, "vocab_size": 100, "initializer_range": 0.1}
    return transformers.AutoConfig.for_model(kind, **{**sizes, **settings})


def pretrained(name, kind=transformers.AutoModel):
    return kind.from_pretrained(name, dtype=torch.float32)


def first_output(model, *inputs):
    return model(*inputs)[0]


def plain_call(model, *inputs):
    return model(*inputs)


@recipe
def whisper_tiny_encoder(path):
    model = pretrained("openai/whisper-tiny").encoder
    return export(path, model, first_output, [[torch.randn(1, 80, 3000)]])


@recipe
def whisper_tiny_decoder(path):
    def call(model, ids, audio):
        return model(ids, encoder_hidden_states=audio, use_cache=False)[0]

    calls = [[tokens(*size), torch.randn(size[0], 1500, 384)] for size in [(2, 6), (1, 1)]]
    model = pretrained("openai/whisper-tiny").decoder
    return export(path, model, call, calls, [BATCH_AND_LENGTH, {0: "batch"}], dynamo=True)


@recipe
def t5_small(path):
    def call(model, ids, mask, answer):
        return model(ids, mask, decoder_input_ids=answer, use_cache=False).logits

    model = pretrained("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM)
    calls = [[*padded_tokens(2, 12), tokens(2, 5)], [*padded_tokens(1, 33), tokens(1, 2)]]
    return export(path, model, call, calls, [BATCH_AND_LENGTH] * 2 + [{0: "batch", 1: "answer"}])


@recipe
def detr(path):
    model = pretrained("facebook/detr-resnet-50", transformers.DetrForObjectDetection)
    calls = [[torch.randn(2, 3, 96, 128)], [torch.randn(1, 3, 200, 150)]]
    return export(path, model, lambda model, x: model(x)[:2], calls, [IMAGE_SIZES])


class Samples(quantization.CalibrationDataReader):
    def __init__(self, calls):
        self.samples = iter({"input0": inputs[0]} for inputs in calls)

    def get_next(self):
        return next(self.samples, None)


def quantised_resnet(path, form):
    model = pretrained("microsoft/resnet-50", transformers.AutoModelForImageClassification)
    calls = export(path, model, first_output, [[torch.randn(1, 3, 224, 224)] for _ in range(2)])
    settings = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    quantization.quantize_static(path, path, Samples(calls), form, **settings, **SEVEN_BITS)
    return calls


@recipe
def resnet50_int8_qdq(path):
    return quantised_resnet(path, quantization.QuantFormat.QDQ)


@recipe
def resnet50_int8_qoperator(path):
    return quantised_resnet(path, quantization.QuantFormat.QOperator)


def published_minilm(path):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    calls = [[tensor.numpy() for tensor in padded_tokens(*size)] for size in [(2, 12), (1, 70)]]
    return [[ids, mask, np.zeros_like(ids)] for ids, mask in calls]


@recipe
def minilm_dynamic_int8(path):
    calls = published_minilm(path)
    quantization.quantize_dynamic(path, path, **SEVEN_BITS)
    return calls


@recipe
def minilm_fused(path):
    calls = published_minilm(path)
    optimizer.optimize_model(str(path), "bert", 12, 384, opt_level=0).save_model_to_file(str(path))
    return calls


def decoder(path, kind="llama", **exporter):
    """A decoder with a KV cache, called for a later prompt, a first prompt and one step."""

    def call(model, ids, mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(2):
            cache.update(*past[2 * layer : 2 * layer + 2], layer)
        logits = model(ids, mask, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def inputs(batch, length, past):
        caches = [torch.randn(batch, heads, past, 16) for _ in range(4)]
        return [tokens(batch, length), torch.ones(batch, past + length, dtype=torch.int64), *caches]

    heads = 4 if kind == "gpt2" else 2
    config = small(kind, num_key_value_heads=heads, head_dim=16)
    model = seeded(transformers.AutoModelForCausalLM.from_config(config))
    dynamic = [BATCH_AND_LENGTH, {0: "batch", 1: "total"}] + [{0: "batch", 2: "past"}] * 4
    calls = [inputs(2, 5, 3), inputs(1, 9, 0), inputs(3, 1, 20)]
    return export(path, model, call, calls, dynamic, **exporter)


RECIPES["llama_legacy"] = decoder
RECIPES["llama_dynamo"] = lambda path: decoder(path, dynamo=True)
# ONNX Runtime's RotaryEmbedding refuses this export at any batch size but 1.
RECIPES["llama_opset_23"] = lambda path: decoder(path, dynamo=True, opset=23)[1:2]
RECIPES["gpt2_cached"] = lambda path: decoder(path, "gpt2", dynamo=True)
RECIPES["qwen3"] = lambda path: decoder(path, "qwen3", dynamo=True)


def int4_llama(path, **settings):
    calls = decoder(path, dynamo=True, opset=21)
    quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        onnx.load(path), block_size=32, **settings
    )
    quantiser.process()
    onnx.save(quantiser.model.model, path)
    return calls


RECIPES["llama_int4"] = lambda path: int4_llama(path, op_types_to_quantize=("MatMul", "Gather"))
RECIPES["llama_int4_qdq"] = lambda path: int4_llama(path, quant_format=quantization.QuantFormat.QDQ)


def text_encoder(path, config, **exporter):
    model = seeded(transformers.AutoModel.from_config(config))
    calls = [padded_tokens(2, 12), padded_tokens(1, 37)]
    return export(path, model, first_output, calls, [BATCH_AND_LENGTH] * 2, **exporter)


@recipe
def deberta_v2(path):
    relative = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["c2p", "p2c"]}
    return text_encoder(path, small("deberta-v2", **relative))


@recipe
def mpnet(path):
    return text_encoder(path, small("mpnet"), dynamo=True)


@recipe
def wav2vec2(path):
    model = seeded(transformers.AutoModel.from_config(small("wav2vec2", conv_dim=[32] * 7)))
    calls = [[torch.randn(2, 4000)], [torch.randn(1, 9001)]]
    return export(path, model, first_output, calls, [BATCH_AND_LENGTH])


@recipe
def dinov2_small(path):
    calls = [[torch.randn(2, 3, 112, 140)], [torch.randn(1, 3, 224, 98)]]
    return export(path, pretrained("facebook/dinov2-small"), first_output, calls, [IMAGE_SIZES])


@recipe
def swin(path):
    config = transformers.SwinConfig(embed_dim=24, depths=[2, 2], num_heads=[2, 4], image_size=112)
    calls = [[torch.randn(batch, 3, 112, 112)] for batch in (2, 1)]
    return export(path, seeded(transformers.SwinModel(config)), first_output, calls, [{0: "batch"}])


@recipe
def segformer(path):
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig())
    calls = [[torch.randn(2, 3, 64, 96)], [torch.randn(1, 3, 128, 64)]]
    return export(path, calibrated(model, *calls[0]), first_output, calls, [IMAGE_SIZES])


def image_model(path, model, call=plain_call, **exporter):
    calls = [[torch.randn(2, 3, 96, 128)], [torch.randn(1, 3, 150, 99)]]
    return export(path, calibrated(model, *calls[0]), call, calls, [IMAGE_SIZES], **exporter)


@recipe
def shufflenet_v2(path):
    return image_model(path, torchvision.models.shufflenet_v2_x0_5(), dynamo=True)


@recipe
def densenet121(path):
    return image_model(path, torchvision.models.densenet121())


@recipe
def deeplab_v3(path):
    model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return image_model(path, model, lambda model, x: model(x)["out"])


@recipe
def raft(path):
    def call(model, first, second):
        return model(first, second, num_flow_updates=2)[-1]

    model = seeded(torchvision.models.optical_flow.raft_small())
    return export(path, model, call, [[torch.randn(1, 3, 128, 128) for _ in range(2)]])


@recipe
def mask_rcnn(path):
    def call(model, image):
        found = model([image])[0]
        return found["boxes"], found["labels"], found["scores"], found["masks"]

    detection = torchvision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    limits = {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 12}
    model = detection.MaskRCNN(backbone, 3, min_size=128, max_size=160, **limits)
    calls = [[torch.rand(3, 100, 120)], [torch.rand(3, 90, 70)]]
    return export(path, model, call, calls, [{1: "height", 2: "width"}])


@recipe
def piper(path):
    """A published VITS voice, with its noise turned off."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)
    scales = np.float32([0, 1, 0])
    return [[tokens(1, length).numpy(), np.array([length]), scales] for length in (3, 21)]


@recipe
def kokoro(path):
    """A published StyleTTS 2 model, up to where it takes the phase of spectra that are nearly 0.

    From there on its values are decided by rounding, and ONNX Runtime's own runs disagree.
    """
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    del model.graph.output[:]
    model.graph.output.add(name="/decoder/decoder/generator/ups.0/ConvTranspose_output_0")
    onnx.save(model, path)
    style = torch.randn(1, 256).numpy() / 10
    return [[tokens(1, length).numpy(), style, np.float32([1])] for length in (5, 12)]
