"""Folders of safetensors and GGUF files. tests/adoption has each architecture."""

import json

import gguf
import numpy as np
import pytest

from bench.engines import relative_error
from support import decoders, gpu
from support.cpus import level_flag
from support.decoders import CONFIG, logits_of, seeded_weights, write_folder, write_gguf
from support.package import ey
from support.reference import assert_close
from support.targets import device_of, require_target

WEIGHTS = seeded_weights()
TOKENS = np.random.default_rng(0).integers(0, CONFIG["vocab_size"], (2, 300))
INTERPRETED = ["--target=vmvx", "--check-passes"]


def stored_bytes(eyrie, module):
    return int(eyrie("dump", module).stdout.split("constants")[-1].split()[0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("model"), WEIGHTS)


@pytest.fixture(scope="module")
def compiled(folder):
    return ey.compile(folder, flags=INTERPRETED)


def test_each_sequence_has_its_own_length(compiled):
    model, expected = compiled.new_session(), [logits_of(WEIGHTS, row[:9]) for row in TOKENS]
    first = model([TOKENS[0, :6], [*TOKENS[1, :2], -1, -1, -1, -1]], 2)
    assert_close(first.logits, np.stack([expected[0][4:6], expected[1][:2]]))
    assert (first.next_tokens == first.logits.argmax(2)).all()
    assert_close(model([[-1, -1], TOKENS[1, 2:4]], 1).logits[1, 0], expected[1][3])
    last = model([TOKENS[0, 6:7], TOKENS[1, 4:5]], 1).logits[:, 0]
    assert_close(last, np.stack([expected[0][6], expected[1][4]]))
    model.rewind(3)
    assert_close(model(TOKENS[:, 3:5], 1).logits[:, 0], np.stack([row[4] for row in expected]))
    model.reset()
    assert_close(model(TOKENS[:1, :2], 2).logits[0], expected[0][:2])


@pytest.mark.parametrize(
    ("tokens", "wanted", "complaint"),
    [
        ([[300]], 1, "from 0 to 299"),
        ([[-2]], 1, "from 0 to 299"),
        ([[-1, 5]], 1, "only -1 follows"),
        ([[5]], 2, "more results are wanted"),
        ([[5] * 8], 1, "context of 10 tokens"),
    ],
)
def test_a_bad_call_leaves_the_cache_as_it_was(folder, tokens, wanted, complaint):
    model = ey.compile(folder, flags=INTERPRETED, dims={"context": 10})
    model(TOKENS[:1, :3], 0)
    with pytest.raises(ey.Error, match=complaint):
        model(tokens, wanted)
    assert_close(model(TOKENS[:1, 3:4], 1).logits[0, 0], logits_of(WEIGHTS, TOKENS[0, :4])[3])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"model_type": "mamba"}, 'architecture "mamba" is not one'),
        ({"hidden_act": "xielu"}, '"hidden_act" is "xielu"'),
        ({"rope_scaling": {"type": "spiral"}}, "spiral"),
        ({"rope_scaling": {"rope_type": "linear", "factor": 2, "skew": 3}}, '"skew" is 3'),
        ({"rope_scaling": {"rope_type": "linear"}}, '"factor" is missing'),
        ({"quantization_config": {"quant_method": "gptq"}}, '"quantization_config" is'),
        ({"residual_multiplier": 0.22}, '"residual_multiplier" is 0.22'),
        ({"sliding_window": 8}, '"sliding_window" is 8'),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
        ({"num_attention_heads": "4"}, '"num_attention_heads" is "4"'),
        ({"num_key_value_heads": 3}, "do not divide"),
        ({"head_dim": 7}, "cannot rotate in pairs"),
        ({"num_hidden_layers": 2}, 'no tensor "model.layers.1.input_layernorm.weight"'),
        ({"tie_word_embeddings": False}, 'no tensor "lm_head.weight"'),
        ({"intermediate_size": 48}, 'gate_proj.weight" is f32[64,32], and the settings call for'),
    ],
)
def test_settings_are_refused_by_name(tmp_path, change, complaint):
    with pytest.raises(ey.Error) as refusal:
        ey.compile(write_folder(tmp_path, WEIGHTS, CONFIG | change), flags=INTERPRETED)
    assert complaint in str(refusal.value)


def test_a_tensor_with_no_place_is_refused(eyrie):
    write_folder(eyrie.folder / "m", WEIGHTS | {"adapter": np.ones(3, np.float32)})
    assert '"adapter.weight" has no place' in eyrie.error("compile", "m", "-o", "m.eyr")
    (eyrie.folder / "m/model.safetensors").unlink()
    assert "no model.safetensors" in eyrie.error("compile", "m/", "-o", "m.eyr")


def test_a_config_as_people_save_it(tmp_path):
    notes = {"_name_or_path": "mödel", "torch_dtype": "float32", "use_mrope": False, "top_k": 5}
    text = json.dumps(CONFIG | notes, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    (write_folder(tmp_path, WEIGHTS) / "config.json").write_text(text, "utf-8-sig")
    logits = ey.compile(tmp_path, flags=INTERPRETED)(TOKENS[:1, :3], 3).logits[0]
    assert_close(logits, logits_of(WEIGHTS, TOKENS[0, :3]))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"architecture": "rwkv6"}, 'architecture "rwkv6" is not one'),
        ({"metadata": {"llama.attention.clamp_kqv": 8.0}}, '"llama.attention.clamp_kqv" is 8'),
        ({"metadata": {"llama.attention.value_length": 4}}, "value_length"),
        ({"metadata": {"llama.rope.scaling.type": "spiral"}}, "spiral"),
        ({"formats": {"token_embd": gguf.GGMLQuantizationType.IQ4_NL}}, '.weight" is IQ4_NL'),
    ],
)
def test_gguf_is_refused_by_name(eyrie, options, complaint):
    blocks = {"token_embd": np.zeros((300, 18), np.uint8)} if "formats" in options else {}
    path = write_gguf(eyrie.path(".gguf"), WEIGHTS | blocks, **options)
    assert complaint in eyrie.error("compile", path, "-o", "m.eyr")


def test_a_small_gguf_file_runs_from_the_command_line(eyrie):
    config = CONFIG | {"vocab_size": 8, "intermediate_size": 32}
    weights = {name: array.astype(np.float16) for name, array in seeded_weights(config).items()}
    module = eyrie.compile(write_gguf(eyrie.path(".gguf"), weights, config), "--target=vmvx")
    tokens = TOKENS[:1, :5] % 8
    _, logits = eyrie.run(module, [tokens, np.int64(5)], "--function=main", output_count=2)
    assert_close(logits[0], logits_of(weights, tokens[0], config, as_gguf=True))


@pytest.mark.parametrize(("bits", "most_bits", "most_error"), [(8, 8.6, 0.03), (4, 6.2, 0.2)])
def test_quantising_stores_a_tied_table_once(eyrie, bits, most_bits, most_error):
    config = CONFIG | {"hidden_size": 128, "intermediate_size": 256}
    weights = seeded_weights(config)
    folder = write_folder(eyrie.folder / "m", weights, config)
    module = eyrie.compile(folder, f"--quantize-weights=int{bits}", "--target=vmvx")
    logits = ey.load(module)(TOKENS[:1, :6], 6).logits[0]
    assert 1e-3 < relative_error(logits, logits_of(weights, TOKENS[0, :6], config)) < most_error
    count = sum(array.size for array in weights.values())
    assert stored_bytes(eyrie, module) * 8 / count < most_bits


# ---- Block formats ----

WIDE = CONFIG | {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 301}
MATRICES = ["token_embd", *(f"blk.0.{role}" for role in decoders.LAYER_NAMES if "norm" not in role)]
FORMATS = ["Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K"]


def seeded_blocks(shape, kind):
    """Random levels and multipliers, under scales that give weights of about the usual size."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(kind.value)
    blocks = random.integers(0, 256, (shape[0] * shape[1] // weights, size), np.uint8)
    halves = blocks.view(np.float16)
    places = [-1] if kind.name == "Q6_K" else [0] if kind.name.endswith("0") else [0, 1]
    sizes = random.uniform(0.5, 1, (len(blocks), 1)) * random.choice([-1, 1], (len(blocks), 1))
    halves[:, places] = sizes * [1, 8 if weights == 256 else -8][: len(places)] / 1024
    halves[:, places] /= gguf.dequantize(blocks, kind).std() * shape[1] ** 0.5
    return blocks.reshape(shape[0], -1)


def in_blocks(path, turn=0):
    """Writes a model with a matrix in each format, and gives its logits."""
    weights = seeded_weights(WIDE)
    kinds = [gguf.GGMLQuantizationType[name] for name in FORMATS[turn:] + FORMATS[:turn]]
    formats = dict(zip(MATRICES, kinds, strict=True))
    blocks = {name: seeded_blocks(weights[name].shape, kind) for name, kind in formats.items()}
    write_gguf(path, weights | blocks, WIDE, formats)
    weights |= {name: gguf.dequantize(blocks[name], kind) for name, kind in formats.items()}
    return logits_of(weights, TOKENS[0, :14], WIDE, as_gguf=True)


def prompt_then_steps(model):
    parts = np.split(TOKENS[:1, :14], [11, 12], axis=1)
    return np.concatenate([model(part, part.shape[1]).logits[0] for part in parts])


@pytest.mark.parametrize("target", ["vmvx", pytest.param("cpu", marks=pytest.mark.sweep)])
def test_blocks_keep_their_values_and_their_size(eyrie, target):
    expected = in_blocks(path := eyrie.path(".gguf"))
    module = eyrie.compile(path, f"--target={target}")
    assert_close(prompt_then_steps(ey.load(module)), expected)
    assert stored_bytes(eyrie, module) < path.stat().st_size * 1.03


@pytest.mark.parametrize(
    ("turn", "level"),
    [(0, "host"), pytest.param(0, "generic", marks=pytest.mark.sweep)]
    + [pytest.param(turn, "host", marks=pytest.mark.sweep) for turn in range(1, 8)],
)
def test_blocks_are_multiplied_in_integers_when_asked(eyrie, turn, level):
    expected = in_blocks(path := eyrie.path(".gguf"), turn)
    module = eyrie.compile(path, "--quantize-activations", level_flag(level))
    # Rounding to a 127th of a block's largest value is an error of about 0.5%, at each matmul.
    assert 1e-4 < relative_error(prompt_then_steps(ey.load(module)), expected) < 0.02
    assert stored_bytes(eyrie, module) < path.stat().st_size * 1.03


@pytest.mark.sweep
@pytest.mark.parametrize("turn", [0, 3])
@pytest.mark.parametrize(("precision", "bits"), [("f16", 11), ("bf16", 8)])
def test_blocks_on_cuda_tensor_cores(eyrie, turn, precision, bits):
    require_target("cuda")
    expected = in_blocks(path := eyrie.path(".gguf"), turn)
    model = ey.compile(path, device="cuda", flags=[f"--precision={precision}"])
    gpu.require_device()
    # Some sixteen roundings lie on the way from a token to its logits.
    assert relative_error(prompt_then_steps(model), expected) < 16 * 2**-bits
    for rows in (3, 40):
        logits = model.new_session()(TOKENS[:1, :14].repeat(rows, 0), 14).logits
        assert relative_error(logits[-1], expected) < 16 * 2**-bits


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_blocks_on_a_gpu(eyrie, target):
    require_target(target)
    expected = in_blocks(path := eyrie.path(".gguf"))
    module, device = eyrie.compile(path, f"--target={target}"), f"--device={device_of(target)}"
    inputs = [TOKENS[:1, :14], np.int64(14)]
    _, logits = eyrie.run(module, inputs, "--function=main", device, output_count=2)
    assert_close(logits[0], expected)
