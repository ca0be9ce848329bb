import shutil
import sys

from installed import assert_works, copy_of_the_source, pip_install, run


def test_pip_installs_a_folder_and_uninstalls_it(doctor):
    source = copy_of_the_source(doctor)
    prefix = pip_install(doctor, ".", cwd=source)
    shutil.rmtree(source)
    assert_works(doctor, prefix, prefix / "bin/python")
    run(sys.executable, "-m", "pip", "--python", prefix / "bin/python", "uninstall", "-y", "fmoe-doctor")
    assert list(prefix.rglob("*fmoe*")) == []
