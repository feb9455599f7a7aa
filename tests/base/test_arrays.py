import subprocess
import sys


def test_ml_dtypes_is_loaded_only_for_its_types():
    loaded = "print('ml_dtypes' in sys.modules)"
    script = (
        "import sys, hotloop.amd.timing.stand_ins; from hotloop.base.arrays import DTYPES; "
        f"print(DTYPES['fp16']); {loaded}; print(DTYPES['bf16']); {loaded}"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["float16", "False", "bfloat16", "True"]
