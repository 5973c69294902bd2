"""Group normalisation between convolutions, with groups that do not fill vectors."""

import pytest

from support.models import with_constants
from support.onnx_checks import check, floats


def model_of(channels, groups, sizes):
    return with_constants(
        f"""g (float[n, 2, {sizes}] x) => (float[n, 8, {sizes}] y) {{
            wide = Conv(x, first)
            normal = GroupNormalization<num_groups = {groups}>(wide, scale, bias)
            gate = Sigmoid(normal)  active = Mul(normal, gate)  y = Conv(active, last) }}""",
        first=floats(channels, 2, 1, 1),
        scale=floats(channels, seed=1),
        bias=floats(channels, seed=2),
        last=floats(8, channels, 1, 1),
    )


@pytest.mark.parametrize(("channels", "groups"), [(24, 8), (8, 4), (50, 5)])
def test_any_size_of_image_is_normalised(eyrie, channels, groups):
    calls = [[floats(2, 2, 19, 23)], [floats(1, 2, 1, 3)]]
    check(eyrie, model_of(channels, groups, "h, w"), *calls, tolerance=1e-4, targets=["cpu"])


def test_statistics_are_summed_and_read_by_channel(eyrie):
    source = eyrie.source(model_of(24, 8, "19, 23"))
    dump = eyrie("compile", source, "-o", "model.eyr", "--dump-after=channel-groups").stderr
    assert dump.count("compute f32[n,8,3]") == 3  # the two sums, and the mean again
    assert "compute f32[n,24]" in dump
