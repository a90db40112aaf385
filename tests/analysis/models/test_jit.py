"""The compilation of kernels."""

from llvmlite.binding import ffi

from analysis.models.jit import compile_inline


def test_compilation_frees_its_pass_managers(monkeypatch):
    called_names = set()

    class RecordingLibrary:
        def __getattr__(self, name, library=ffi.lib):
            called_names.add(name)
            return getattr(library, name)

    monkeypatch.setattr(ffi, "lib", RecordingLibrary())
    assert compile_inline(lambda value: value + 1)(1) == 2
    assert {"LLVMPY_DisposeNewModulePassManger", "LLVMPY_DisposeNewFunctionPassManger"} <= called_names
