"""With this folder on PYTHONPATH, every process gets the pretend GPUs, or the doubled one."""

import os
import sys
from importlib import import_module, util

if "DOUBLED_GPU" in os.environ:
    _INSTALLERS = import_module("doubled_gpu").INSTALLERS
else:
    _INSTALLERS = {
        "torch": lambda: import_module("pretend_gpu").install(),
        "horovod.torch": lambda: import_module("pretend_gpu").install_in_horovod(),
    }


class _AfterImport:
    def find_spec(self, name, path=None, target=None):
        if name not in _INSTALLERS:
            return None
        sys.meta_path.remove(self)
        spec = util.find_spec(name)
        sys.meta_path.insert(0, self)  # somebody may only be asking where it is
        load = spec.loader.exec_module

        def load_and_pretend(module):
            load(module)
            _INSTALLERS[name]()

        spec.loader.exec_module = load_and_pretend
        return spec


sys.meta_path.insert(0, _AfterImport())
