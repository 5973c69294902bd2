"""Writes an MLP as StableHLO twice, whole and split over two ranks, with inputs for it."""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, PartitionSpec

RANKS = 2


def mlp(x: Any, up: Any, down: Any) -> Any:
    return jax.nn.gelu(x @ up) @ down


def shard_of_mlp(x: Any, up: Any, down: Any) -> Any:
    """Each rank has some of the hidden units, so the ranks' results add up to the whole."""
    return jax.lax.psum(mlp(x, up, down), "model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", RANKS)

    generator = np.random.default_rng(0)
    shapes = {"x": (8, 256), "up": (256, 1024), "down": (1024, 256)}
    arrays = [
        generator.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes.values()
    ]
    for name, array in zip(shapes, arrays, strict=True):
        np.save(folder / f"{name}.npy", array)

    sharded = jax.shard_map(
        shard_of_mlp,
        mesh=jax.make_mesh((RANKS,), ("model",), (AxisType.Auto,)),
        in_specs=(PartitionSpec(), PartitionSpec(None, "model"), PartitionSpec("model")),
        out_specs=PartitionSpec(),
    )
    (folder / "single.mlir").write_text(jax.jit(mlp).lower(*arrays).as_text())
    (folder / "sharded.mlir").write_text(jax.jit(sharded).lower(*arrays).as_text())


if __name__ == "__main__":
    main()
