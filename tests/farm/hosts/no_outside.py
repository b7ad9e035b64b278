"""The test hosts' sitecustomize. Ray has no setting against these look-ups, so they are replaced as it is imported."""

import importlib.abc
import importlib.util
import socket
import sys

REPLACEMENTS = {
    # It would learn its own address from the route to a public DNS server.
    "ray._common.network_utils": {
        "node_ip_address_from_perspective": lambda *_, **__: socket.gethostbyname(socket.gethostname())
    },
    "ray._common.usage.usage_lib": {"get_cloud_from_metadata_requests": lambda: "unknown"},
    "ray._private.accelerators.tpu": {"_get_tpu_metadata": lambda key: None},
}


class Replacing(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if not (replacements := REPLACEMENTS.pop(name, None)):
            return None
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_replace(module):
            execute(module)
            assert replacements.keys() <= vars(module).keys()
            vars(module).update(replacements)

        spec.loader.exec_module = execute_and_replace
        return spec


sys.meta_path.insert(0, Replacing())
