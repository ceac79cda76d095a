import re
import subprocess
import sys
from pathlib import Path

import rdmalab.verbs
from rdmalab.verbs import e, pv


def python(code, *flags):
    return subprocess.run([sys.executable, *flags, "-c", code], capture_output=True, text=True, timeout=120)


def test_every_name_that_the_kit_uses_exists_in_this_pyverbs():
    sources = "".join(path.read_text() for path in Path(rdmalab.__file__).parent.rglob("*.py"))
    assert [name for name in re.findall(r"\be\.((?:IBV|MLX5)\w+)", sources) if not hasattr(e, name)] == []
    assert [name for name in re.findall(r"\bpv\.(\w+)", sources) if not hasattr(pv, name)] == []


def test_loading_pyverbs_leaves_logging_alone():
    code = "from logging import root; import rdmalab.verbs as v; v.pv.QP; print(root.level, root.handlers)"
    assert python(code).stdout == "30 []\n"


def test_a_missing_pyverbs_is_one_line_on_the_command_line():
    code = "import sys; sys.modules['pyverbs'] = None; from rdmalab.cli import main\n"
    code += "sys.exit(main(['run', 'cq-arming']))"
    answer = python(code)
    assert answer.returncode == 3
    assert re.fullmatch(r"rdmalab: pyverbs cannot be imported .*rdmalab doctor.*\n", answer.stderr)


def test_an_end_left_open_does_not_crash_the_exit():
    code = "import rdmalab; end = rdmalab.open('virtual').end()\n"
    code += "end.create_qp(send_cq=end.create_cq(4, end.create_channel()))"
    answer = python(code)
    assert (answer.returncode, answer.stderr) == (0, "")
