"""With this folder on PYTHONPATH, every process that imports torch gets the pretend GPUs."""

import sys
from importlib import import_module, util

_INSTALLERS = {"torch": "install", "horovod.torch": "install_in_horovod"}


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
            getattr(import_module("pretend_gpu"), _INSTALLERS[name])()

        spec.loader.exec_module = load_and_pretend
        return spec


sys.meta_path.insert(0, _AfterImport())
