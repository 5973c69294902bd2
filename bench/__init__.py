"""Benchmarks of Eyrie against its peers. docs/performance.md says how to run them."""

import os
import sys

# A benchmark must not have its peers phoning home in the background.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# OpenVINO has no such switch, but it falls back to a stub when this import fails.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
