"""Programs as current JAX prints them, against JAX's own results."""

import subprocess
import sys

import numpy as np
import pytest

from support import ranks
from support.command import EYRIE, ROOT
from support.jax_programs import assert_matches, jax, lower, lower_symbolic, random

jnp, lax, special, P = jax.numpy, jax.lax, jax.scipy.special, jax.sharding.PartitionSpec


def transformer(weights, tokens):
    x = weights["embedding"][tokens] + weights["positions"][: tokens.shape[1]]
    for layer in weights["layers"]:
        h = jax.nn.standardize(x) @ layer["qkv"]
        q, k, v = (part.reshape(*x.shape[:2], 2, 8) for part in jnp.split(h, 3, axis=-1))
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
        x += jax.nn.gelu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"]
    return x @ weights["embedding"].T


LAYER = {"qkv": random(16, 48) / 4, "up": random(16, 32) / 4, "down": random(32, 16) / 6}
WEIGHTS = {"embedding": random(50, 16) / 4, "positions": random(12, 16), "layers": [LAYER] * 2}
TOKENS = np.random.default_rng(0).integers(0, 50, (3, 12), dtype=np.int32)


def training_step(weights, momentum, tokens):
    def loss(weights):
        scores = jax.nn.log_softmax(jax.checkpoint(transformer)(weights, tokens[:, :-1]))
        return -jnp.take_along_axis(scores, tokens[:, 1:, None], axis=-1).mean()

    value, gradient = jax.value_and_grad(loss)(weights)
    momentum = jax.tree.map(lambda m, g: 0.9 * m + g, momentum, gradient)
    return value, jax.tree.map(lambda w, m: w - 0.1 * m, weights, momentum), momentum


def sampling_loop(weights, tokens, seed):
    def step(i, state):
        tokens, key = state
        key, own = jax.random.split(key)
        scores, choices = lax.top_k(transformer(weights, tokens)[:, i - 1], 5)
        picks = jax.random.categorical(own, scores)
        return tokens.at[:, i].set(choices[jnp.arange(len(picks)), picks]), key

    return lax.fori_loop(3, 12, step, (tokens, jax.random.key(seed)))[0]


def convolution_loss(x, kernel, depthwise):
    layout = ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=layout)
    x = lax.conv_general_dilated(x, depthwise, (1, 1), "SAME", None, (2, 1), layout, 4)
    return jnp.tanh(
        lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), "SAME")
    ).sum()


def recurrence(w, xs):
    def step(h, x):
        h = jnp.tanh(h @ w + x)
        return h, h

    return lax.scan(step, jnp.zeros_like(xs[0]), xs, reverse=True)[1].sum()


def branches(x, n):
    x = lax.switch(n, [jnp.sin, jnp.cos, jnp.tanh], x)
    x = lax.cond(x.sum() > 0, lambda: x * 2, lambda: x - 1)
    return lax.while_loop(lambda x: jnp.abs(x).max() < 100, lambda x: x * 1.5, x)


def factorisations(a, b):
    positive = a @ a.mT + 5 * jnp.eye(5)
    return jnp.linalg.cholesky(positive), jnp.linalg.solve(positive, b), jnp.linalg.qr(b)


def spectra(x, z):
    return jnp.fft.rfft2(x), jnp.fft.irfft(z), jnp.fft.ifftn(z), jnp.fft.fft(x[0] * 1j)


def running(x):
    return x.cumsum(1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x, 1)


def random_numbers(seed):
    key, fast = jax.random.key(seed), jax.random.key(seed, impl="rbg")
    normal, order = jax.random.normal(key, (5, 7)), jax.random.permutation(key, 20)
    return normal, order, jax.random.bits(fast, (3, 7))


def special_functions(x):
    size = jnp.abs(x) + 0.1
    gammas = special.gammaln(x), special.digamma(size), special.polygamma(2, size)
    return gammas, special.zeta(size + 1, 2.0), special.i1e(x * 10), special.erfinv(jnp.tanh(x))


def indexing(x, i):
    scattered = x.at[i, 1:].add(1.5), x.at[:, i].max(0, mode="drop")
    return scattered, x[i], jnp.argsort(x, 0), lax.approx_max_k(x, 2), x.argmin(1)


PROGRAMS = [
    (training_step, WEIGHTS, WEIGHTS, TOKENS),
    (sampling_loop, WEIGHTS, TOKENS, np.int32(7)),
    (
        jax.grad(convolution_loss, (0, 1, 2)),
        random(2, 9, 8, 3),
        random(3, 3, 3, 4) / 9,
        random(2, 2, 1, 4),
    ),
    (jax.grad(recurrence, (0, 1)), random(4, 4), random(6, 2, 4)),
    (branches, random(5), np.int32(1)),
    (factorisations, random(2, 5, 5), random(2, 5, 3)),
    (spectra, random(6, 37), (random(3, 10) + 1j * random(10, 3).T).astype(np.complex64)),
    (running, random(5, 9)),
    (random_numbers, np.int32(3)),
    (special_functions, random(40)),
    (indexing, random(6, 5), np.array([4, 0, 4, 9, -1], np.int32)),
]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program[0].__name__)
def test_program_matches_jax(eyrie, program):
    function, *arguments = program
    text = lower(function, *arguments)
    for target in ("cpu", "vmvx"):
        assert_matches(eyrie, eyrie.compile(text, f"--target={target}"), function, arguments)


def shape_arithmetic(x, y):
    joined = jnp.concatenate([x, y * x]).reshape(-1, 2)
    padded = jnp.pad(x, ((1, x.shape[0]), (0, 0)))
    taken = (
        x[jnp.arange(x.shape[0])[::-1]],
        lax.dynamic_slice_in_dim(padded, y.argmax(), x.shape[0]),
    )
    return joined[1:], taken, x.cumsum(0), x.mean(0), lax.top_k(x.T, x.shape[0])[0], x.T @ y


def convolution(x, kernel):
    return lax.conv(x, kernel, (2, 2), "SAME")


SYMBOLIC = [
    (shape_arithmetic, ("n, 4", "n, 4"), lambda n: (random(n, 4), random(4, n).T.copy())),
    (transformer, (None, "n, 12"), lambda n: (WEIGHTS, TOKENS[:n])),
    (jax.grad(recurrence), (None, "n, m, 4"), lambda n: (random(4, 4), random(n, n + 1, 4))),
    (convolution, ("n, 3, h + 3, 8", None), lambda n: (random(n, 3, n + 6, 8), random(4, 3, 3, 3))),
]


@pytest.mark.parametrize("program", SYMBOLIC, ids=lambda program: program[0].__name__)
def test_one_module_serves_every_symbolic_size(eyrie, program):
    function, shapes, make_arguments = program
    module = eyrie.compile(lower_symbolic(function, shapes, *make_arguments(2)))
    for size in (1, 3):
        assert_matches(eyrie, module, function, make_arguments(size))


def test_a_broken_shape_promise_fails_the_call(eyrie):
    module = eyrie.compile(lower_symbolic(jnp.add, ("n", "n"), random(2), random(2)))
    inputs = eyrie.input_flags([random(2), random(3)])
    assert "Input shapes do not match" in eyrie.error("run", f"--module={module}", *inputs)


def test_a_running_sum_is_one_pass(eyrie):
    source = eyrie.source(lower(jnp.cumsum, random(1000)))
    assert "update" in eyrie("compile", source, "--compile-to=input").stdout


def test_a_lapack_routine_that_is_lacking_is_named(eyrie):
    source = eyrie.source(jax.jit(jnp.linalg.eig).lower(random(3, 3)).as_text())
    assert "@lapack_sgeev_ffi is a routine that Eyrie lacks" in eyrie.error(
        "compile", source, "-o", "x.eyr"
    )


def test_a_foreign_call_needs_a_host_function_of_its_name(eyrie):
    def call(x):
        return jax.ffi.ffi_call("my_norm", jax.ShapeDtypeStruct(x.shape, x.dtype))(x, scale=2.0)

    module = eyrie.compile(lower(call, random(3)), "--target=vmvx")
    assert b'{"scale":2.0000000000000000e+00}' in module.read_bytes()
    assert "my_norm" in eyrie.error("run", f"--module={module}", "--input=3xf32=1")


def shards(a, b):
    total = lax.psum(a @ b, "y") + lax.axis_index("x")
    shifted = lax.ppermute(a, "x", [(0, 1)]), lax.all_to_all(a, "x", 0, 1, tiled=True)
    parts = lax.psum_scatter(a, "y", scatter_dimension=1, tiled=True)
    return (
        total,
        *shifted,
        parts,
        lax.all_gather(a, "x", axis=1, tiled=True),
        lax.pmax(a, ("x", "y")),
    )


def test_each_shard_runs_on_a_rank(eyrie):
    mesh = jax.make_mesh((2, 2), ("x", "y"), (jax.sharding.AxisType.Auto,) * 2)
    outputs = (P("x"), P("x", "y"), P(None, ("y", "x")), P("x", "y"), P("x", "y"), P())
    function = jax.jit(
        jax.shard_map(shards, mesh=mesh, in_specs=(P("x", "y"), P("y")), out_specs=outputs)
    )
    arguments = [random(4, 8), random(8, 3)]
    module = eyrie.compile(function.lower(*arguments).as_text())
    command = ["run", f"--module={module}", *eyrie.input_flags(arguments)]
    assert "mpirun -np" in eyrie.error(*command)
    flags = eyrie.input_flags([np.asarray(part) for part in function(*arguments)])
    expected = [flag.replace("--input", "--expected_output") for flag in flags]
    job = ranks.launch("openmpi", 4, command=[EYRIE, *command, *expected])
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.count("[SUCCESS]") == 4


def test_the_tensor_parallel_example_matches_one_process(eyrie):
    script = ROOT / "examples/tensor_parallel/export.py"
    subprocess.run([sys.executable, script, eyrie.folder], check=True)
    inputs = [f"--input=@{eyrie.folder / name}.npy" for name in ("x", "up", "down")]
    single, sharded = (
        eyrie.compile(eyrie.folder / f"{name}.mlir") for name in ("single", "sharded")
    )
    result = eyrie.folder / "y.npy"
    eyrie("run", f"--module={single}", *inputs, f"--output=@{result}")
    command = [EYRIE, "run", f"--module={sharded}", *inputs, f"--expected_output=@{result}"]
    job = ranks.launch("openmpi", 2, command=command)
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.count("[SUCCESS]") == 2
