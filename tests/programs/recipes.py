"""A recipe determines a program. Any part of a recipe is one too, which is how programs shrink."""

import random
from dataclasses import dataclass, replace

from programs import control, elementwise, movement, reductions  # noqa: F401 (they add the steps)
from programs.builder import LARGE_SIZES, SIZES, Builder, DoesNotApply
from support.random_graphs import FIRST_LARGE_SEED


@dataclass(frozen=True)
class Recipe:
    seed: int
    steps: tuple  # a seed for each
    largest_size: int
    only_result: int | None = None

    @classmethod
    def of(cls, seed):
        source = random.Random(seed)
        steps = tuple(source.getrandbits(32) for _ in range(source.randint(2, 8)))
        return cls(seed, steps, max(LARGE_SIZES if seed >= FIRST_LARGE_SEED else SIZES))


@dataclass
class Program:
    name: str
    text: str
    inputs: list
    results: list


def build(recipe):
    builder = Builder(f"program_{recipe.seed}", recipe.largest_size)
    builder.reseed(recipe.seed)
    while not builder.values:
        try:
            builder.begin()
        except DoesNotApply:
            continue
    for seed in recipe.steps:
        builder.reseed(seed)
        builder.take_step()
    # Every value that nothing reads, and now and then one that something does.
    text = " ".join(builder.lines).replace(",", " ").replace(")", " ")
    results = [
        value
        for value in builder.values
        if value is builder.values[-1] or text.count(f"{value} ") <= 1 or builder.chance(0.1)
    ]
    if recipe.only_result is not None:
        results = [builder.values[-1 - recipe.only_result % len(builder.values)]]
    text = builder.text(results)
    return Program(builder.name, text, builder.arrays, results)


def simpler_recipes(recipe):
    for position in reversed(range(len(recipe.steps))):
        yield replace(recipe, steps=recipe.steps[:position] + recipe.steps[position + 1 :])
    if recipe.only_result is None:
        for position in reversed(range(len(recipe.steps) + 1)):
            yield replace(recipe, only_result=position)
    for size in (1, 2, 3, 5, 9, 17, 33, 130):
        if size < recipe.largest_size:
            yield replace(recipe, largest_size=size)


def shrink(recipe, fails):
    """Drops steps, results and elements for as long as the recipe still `fails`."""
    while simpler := next(filter(fails, simpler_recipes(recipe)), None):
        recipe = simpler
    return recipe
