"""Runs programs on a target and on the unoptimised interpreter, and compares the results."""

import numpy as np

from programs.recipes import build, shrink
from programs.values import FLOATS
from support.package import ey
from support.targets import GPU_TARGETS, REFERENCE_FLAGS

# How far apart two results of a function such as `exp` may lie, as a share of 1 + |result|.
TOLERANCES = {"f16": 2**-10, "bf16": 2**-7, "f32": 1e-5, "f64": 1e-13}


def source_for_target(programs):
    """All share one module, since starting the C compiler takes longer than most programs do."""
    return "".join(program.text for program in programs)


def source_for_reference(programs):
    """Constants are hidden, since the simplifier works even when no pass runs."""
    source = "".join(program.text for program in programs)
    return source.replace("stablehlo.constant", "util.unfoldable_constant")


def run_all(programs, source, flags, device):
    model = ey.compile(source, flags=flags, device=device)
    calls = [model.functions[program.name](*program.inputs) for program in programs]
    return [list(map(np.asarray, call if isinstance(call, tuple) else [call])) for call in calls]


def describe_difference(value, actual, expected):
    if actual.shape != value.shape or expected.shape != value.shape:
        return f"{value} is {actual.shape} and {expected.shape}, and should be {value.shape}"
    if actual.tobytes() == expected.tobytes():
        return None
    is_right = actual == expected
    if value.kind in FLOATS:
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        tolerance = TOLERANCES.get(value.kind, 0) * value.is_rounded
        is_right = np.isclose(actual, expected, tolerance, tolerance, equal_nan=True)
        if not value.is_rounded:
            is_right &= (np.signbit(actual) == np.signbit(expected)) | (expected != 0)
    if np.all(is_right):
        return None
    at = tuple(map(int, np.argwhere(~is_right)[0]))
    return f"{value} has {np.sum(~is_right)} wrong: {actual[at]} for {expected[at]} at {at}"


def find_faults(recipes, target, flags=()):
    """Maps each recipe to what is wrong with it, or to None."""
    built = {recipe: build(recipe) for recipe in recipes}
    programs = list(built.values())
    device = target if target in GPU_TARGETS else "local-sync"
    try:
        expected = run_all(programs, source_for_reference(programs), REFERENCE_FLAGS, "local-sync")
        actual = run_all(
            programs, source_for_target(programs), [f"--target={target}", *flags], device
        )
    except ey.Error as error:
        if len(built) == 1:
            return dict.fromkeys(built, str(error))
        halves = list(built)[::2], list(built)[1::2]
        return find_faults(halves[0], target, flags) | find_faults(halves[1], target, flags)
    return {
        recipe: next(filter(None, map(describe_difference, program.results, *both)), None)
        for (recipe, program), *both in zip(built.items(), actual, expected, strict=True)
    }


def explain(recipe, find):
    """Shrinks a recipe that fails. `find` is find_faults, bound to a target."""
    recipe = shrink(recipe, lambda simpler: any(find([simpler]).values()))
    program = build(recipe)
    with np.printoptions(threshold=24):
        inputs = "".join(f"input {i}: {array!r}\n" for i, array in enumerate(program.inputs))
    return f"{recipe}\n{program.text}{inputs}{find([recipe])[recipe]}"
