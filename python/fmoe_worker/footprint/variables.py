"""The environment variables that Python code reads, set or not."""

from __future__ import annotations

import fnmatch
import os
from typing import Any, Iterator

# These differ between shells, users and jobs, and cannot change what a kernel computes.
IRRELEVANT = """
    _ HOME USER LOGNAME USERNAME LNAME HOSTNAME PATH PWD OLDPWD SHELL SHLVL DISPLAY EDITOR PAGER TZ
    LANG LANGUAGE LC_* TERM TERM_* TTY_* COLUMNS LINES *COLOR* TMP TMPDIR TEMP XDG_* SSH_* SUDO_*
    TMUX* VSCODE_* JPY_* JUPYTER* CI GITHUB_* GITLAB_* BUILDKITE* PYTEST_* VIRTUAL_ENV* CONDA_* PYTHON* FMOE_*
    SLURM* PBS_* LSB_* KUBERNETES_* OMPI_* PMI* TORCHELASTIC_* NCCL_* *JOB_ID *JOBID *JOB_NAME *RUN_ID
    RANK *LOCAL_RANK *NODE_RANK GROUP_RANK *_DP_RANK* *WORLD_SIZE *_NUM_THREADS MAX_JOBS
    PORT *_PORT *_HOST *_IP *_ADDR *_URL *_ENDPOINT *PROXY
    *_VISIBLE_DEVICES CUDA_DEVICE_ORDER GPU_DEVICE_ORDINAL
    *_CACHE *CACHE_DIR *CACHE_ROOT *CACHE_PATH *CACHE_HOME TRITON_HOME TORCH_HOME TORCH_EXTENSIONS_DIR
    *WORKSPACE_BASE *_LOG *_LOGS *_LOG_* *LOGGING* *LOGLEVEL *VERBOS* *USAGE_STATS* *DO_NOT_TRACK
    HF_* HUGGING* *API_KEY* *ACCESS_KEY* *SECRET* *PASSW* *AUTH*
"""


def can_change_a_result(name: str) -> bool:
    return not any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in IRRELEVANT.split())


def watch(names: set[str]) -> None:
    """From now on, adds each name that is asked for."""
    kind: Any = type(os.environ)
    get_item, iterate = kind.__getitem__, kind.__iter__
    # A copy of the environment lists every name, and asks for each by the very string that it was given.
    listed: dict[str, str] = {}

    def noting_get_item(self: object, name: str) -> object:
        if type(name) is str and listed.get(name) is not name:
            names.add(name)
        return get_item(self, name)

    def noting_iterate(self: object) -> Iterator[str]:
        for name in iterate(self):
            listed[name] = name
            yield name

    kind.__getitem__, kind.__iter__ = noting_get_item, noting_iterate
