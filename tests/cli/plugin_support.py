def check_plugin(doctor, name, variant, *arguments, expect):
    plugin = ("--plugin", doctor.libraries / f"{name}.so")
    return doctor.report(*plugin, "--only", "*/plugin.*", *arguments, TEST_PLUGIN=variant, expect=expect)
