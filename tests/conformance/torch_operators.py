"""Runs PyTorch's own samples of its operators (OpInfo), and compares the results with eager mode's.

usage: PYTHONPATH=tests:build/python python -m conformance.torch_operators [OPTIONS] [PATTERN...]

It fails if any result is wrong, or if under 95% of the samples of Core ATen's operators match.
"""

import argparse
import collections
import contextlib
import io
import logging
import sys
import warnings
from fnmatch import fnmatch

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import eyrie
from eyrie._torch_operators import unknown_targets
from eyrie._torch_tensors import to_torch

BATCH = 24  # samples to a module, since tracing a module costs more than tracing a call
# Samples that reach a Core ATen operator under another name.
OTHER_NAMES = """__getitem__ adaptive_avg_pool2d adaptive_avg_pool3d batch_norm cdist conv1d conv2d
    conv3d conv_transpose1d conv_transpose2d conv_transpose3d embedding_bag grid_sample group_norm
    interpolate irfft layer_norm log_softmax max_pool2d max_pool2d_with_indices_backward max_pool3d
    pad pdist rfft softmax to upsample_bilinear upsample_nearest""".split()
# Their results are random or uninitialised, or the sample sets a seed, which no graph records.
UNDEFINED = """*empty* *rand* *dropout* *rrelu bernoulli cauchy exponential geometric log_normal
    multinomial normal* uniform resize_* *fractional* *lowrank jiterator*
    *sparse* _segment*""".split()


def core_names():
    names = set(OTHER_NAMES)
    for name in torch._C._dispatch_get_all_op_names():
        base, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::"):
            operator = getattr(getattr(torch.ops.aten, base), overload or "default")
            names |= {base} if torch.Tag.core in operator.tags else set()
    return names


def is_core(info, names):
    is_plain = not info.name.startswith(("masked.", "linalg.", "special."))
    return is_plain and info.name.rpartition(".")[2] in names


class Calls(torch.nn.Module):
    """Calls an operator on each of some samples, whose tensors are the module's inputs."""

    def __init__(self, operator, samples):
        super().__init__()
        self.operator = operator
        leaves, self.structure = pytree.tree_flatten([(x.input, x.args, x.kwargs) for x in samples])
        self.fixed = [None if torch.is_tensor(x) else x for x in leaves]
        self.places = [i for i, x in enumerate(leaves) if torch.is_tensor(x)]
        self.inputs = lambda: tuple(leaves[i].detach().clone() for i in self.places)

    def forward(self, *tensors):
        leaves = list(self.fixed)
        for place, tensor in zip(self.places, tensors, strict=True):
            leaves[place] = tensor
        calls = pytree.tree_unflatten(leaves, self.structure)
        results = [self.operator(x, *inputs, **named) for x, inputs, named in calls]
        return [x for x in pytree.tree_leaves(results) if x is not None]


def ignoring_ties(operator, place):
    """Equal elements may come in any order unless a sort is stable, so positions are looked up."""

    def call(x, *inputs, **named):
        values, positions = operator(x, *inputs, **named)
        axis = named.get("dim", inputs[place] if len(inputs) > place else -1)
        if named.get("stable"):
            return values, positions
        return values, x.gather(
            axis, positions if values.ndim == x.ndim else positions.unsqueeze(axis)
        )

    return call


def compare(module, program, expected, flags):
    inputs = module.inputs()
    model = eyrie.compile(program, flags=flags)
    given = model(*inputs)
    given = [given] if len(expected) == 1 else given or []
    for result, value in zip(given, expected, strict=True):
        wanted = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        result = to_torch(result, wanted.dtype)
        tolerance = {"rtol": 1e-4, "atol": 1e-4} if wanted.dtype == torch.float32 else {}
        torch.testing.assert_close(result, wanted, equal_nan=True, **tolerance)


def outcome_of(info, samples, options):
    place = {"sort": 0, "topk": 1, "mode": 0, "kthvalue": 1}.get(info.name)
    module = Calls(info.op if place is None else ignoring_ties(info.op, place), samples)
    try:
        expected = module(*module.inputs())
        with contextlib.redirect_stderr(io.StringIO()):  # where a failure prints its graph
            program = torch.export.export(module, module.inputs())
        if options.decompose:
            program = program.run_decompositions()
    except Exception as error:
        return "not exported", error
    if options.all and unknown_targets(program.graph.nodes):
        return "not in the table", ""
    try:
        compare(module, program, expected, [f"--target={options.target}", "--check-passes"])
    except eyrie.Error as error:
        return "refused", error
    except AssertionError as error:
        return "wrong", error
    return "right", ""


def run(info, samples, options):
    """Halves a batch that fails, to find the samples that do."""
    kind, reason = outcome_of(info, samples, options)
    if kind in ("right", "not in the table") or len(samples) == 1:
        return [(kind, sample, reason) for sample in samples]
    half = len(samples) // 2
    return run(info, samples[:half], options) + run(info, samples[half:], options)


def check(info, dtype, options, totals):
    torch.manual_seed(0)
    samples = list(info.sample_inputs("cpu", dtype))
    samples = samples[:: -(-len(samples) // options.most) or 1]
    shown = collections.Counter()
    for start in range(0, len(samples), BATCH):
        for kind, sample, reason in run(info, samples[start : start + BATCH], options):
            totals[kind] += 1
            shown[kind] += 1
            if kind in ("wrong", "refused") and shown[kind] == 1:
                text = " ".join(f"{reason}"[-260:].split())
                print(f"{info.full_name} {dtype} {kind}: {text}\n    {sample.summary()[:260]}")
    if shown["wrong"] or shown["refused"]:
        print(f"    {dict(shown)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--target", default="vmvx")
    parser.add_argument("--dtypes", default="float32,int64,bool")
    parser.add_argument("--most", type=int, default=10_000, help="samples of each operator")
    parser.add_argument("--decompose", action="store_true", help="to Core ATen, before compiling")
    parser.add_argument(
        "--all", action="store_true", help="the operators outside Core ATen instead"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    names, totals = core_names(), collections.Counter()
    for info in op_db:
        is_chosen = any(fnmatch(info.full_name, pattern) for pattern in options.patterns)
        is_undefined = any(fnmatch(info.name, pattern) for pattern in UNDEFINED)
        if is_chosen and not is_undefined and is_core(info, names) != options.all:
            for dtype in (getattr(torch, name) for name in options.dtypes.split(",")):
                if dtype in info.supported_dtypes("cpu"):
                    check(info, dtype, options, totals)
    share = totals["right"] / totals.total()
    print(f"{dict(totals)}: {share:.1%} of {totals.total()} samples match")
    return bool(totals["wrong"]) or (share < 0.95 and not options.all)


if __name__ == "__main__":
    sys.exit(main())
