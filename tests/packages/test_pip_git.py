import shutil

from installed import assert_works, copy_of_the_source, pip_install, run


def test_pip_installs_a_git_url(doctor):
    source = copy_of_the_source(doctor)
    run("git", "init", "-q", cwd=source)
    run("git", "add", "-A", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "Source", cwd=source)
    prefix = pip_install(doctor, f"git+file://{source}")
    shutil.rmtree(source)
    assert_works(doctor, prefix, prefix / "bin/python")
