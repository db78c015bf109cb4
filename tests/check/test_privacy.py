import os
import subprocess
import sys

import onnx

from tests.onnx.models import parse


def test_a_check_leaves_no_telemetry_for_onnxruntime_to_send(tmp_path):
    """With telemetry on, it keeps an identifier of the device and a queue of reports under the home folder."""
    onnx.save(parse("g (float[3] x) => (float[3] y) { y = Relu(x) }"), tmp_path / "model.onnx")
    (home := tmp_path / "home").mkdir()
    script = (
        "import os, sys, simaccel\n"
        "simaccel.simulate('gemm:m=2,n=2,k=2')\n"  # finds the kernels' cache, before the home moves
        "os.environ['HOME'] = os.environ['XDG_CACHE_HOME'] = sys.argv[2]\n"
        "print(simaccel.simulate(sys.argv[1], check=True).check.reference)"
    )
    environment = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "CI")}
    command = [sys.executable, "-c", script, tmp_path / "model.onnx", home]
    assert subprocess.check_output(command, env=environment, text=True).strip() == "onnxruntime"
    assert list(home.iterdir()) == []
