"""With TRITON_INTERPRET=1, the tests marked `kernel` run the Triton kernels on the CPU."""

import os

import pytest

from d2kit.ops import boxes, pyramid


@pytest.fixture(autouse=True)
def interpreted_kernels(request, monkeypatch):
    if os.environ.get("TRITON_INTERPRET") != "1" or not request.node.get_closest_marker("kernel"):
        yield
        return
    if request.getfixturevalue("device").type != "cpu":
        pytest.skip("the interpreter runs on the CPU")
    from triton.runtime import interpreter

    from d2kit.ops import kernels

    # Triton 3.6 reads a loop's bound with int(array), which recent NumPy refuses for shape (1,).
    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_for_numpy(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_tensor_for_numpy)
    for module in (boxes, pyramid):
        monkeypatch.setattr(module, "has_kernels", lambda device: True)
    launches = []
    for kernel in (kernels.nms, kernels.match, kernels.roi_align):
        monkeypatch.setattr(kernel, "pre_run_hooks", [lambda *args, **kwargs: launches.append(1)])
    yield
    assert launches, "the test ran no kernel"
