"""Every use of numba's internal modules. Check this file when raising numba's upper bound in pyproject.toml.

It supplies what `numba.extending` lacks: a cache that concurrent processes can share, attributes that are resolved by
name, array views without reference counting, and optimizing each function only once.
With numba's own pipeline, tabular SARSA runs about a fifth slower and a network takes almost twice as long to compile.
"""

import hashlib
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core import compiler
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import register_pass
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NopythonTypeInference
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr


class Callee(NamedTuple):
    """A function that compiled code calls, with its compiler options.

    Attributes:
        function: The Python function.
        checks_bounds: Whether an array index out of bounds raises IndexError.
        counts_references: Whether arrays are reference counted, which is slow but allows allocation.
        is_inlined: Whether its body is inlined into each caller.
        is_standalone: Whether it is also assembled by itself, which `print` requires.
    """

    function: FunctionType
    checks_bounds: bool
    counts_references: bool
    is_inlined: bool
    is_standalone: bool


def translate_callee(callee: Callee, argument_types: tuple[types.Type, ...]) -> Any:
    """Translate `callee` to LLVM IR for `argument_types`, and return numba's `CompileResult`."""
    flags = compiler.Flags()
    flags.no_compile = not callee.is_standalone
    flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    flags.boundscheck = callee.checks_bounds
    flags.nrt = callee.counts_references
    flags.forceinline = callee.is_inlined
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = None if callee.is_standalone else _UnoptimizedLibrary(target.codegen(), callee.function.__qualname__)
    return _CalleeCompiler(typing, target, library, argument_types, None, flags, {}).compile_extra(callee.function)


def is_checking_bounds() -> bool:
    """Return whether the function that is being compiled checks bounds."""
    return bool(ConfigStack().top().boundscheck)


def register_attribute_typer(type_class: type, get_attribute_type: Callable[[Any, str], types.Type]) -> None:
    """Make `get_attribute_type(owner_type, name)` type each attribute of the instances of `type_class`."""

    @infer_getattr
    class Template(AttributeTemplate):
        key = type_class
        generic_resolve = staticmethod(get_attribute_type)


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache `dispatcher`'s machine code on disk. Raises RuntimeError if no cache directory is writable."""
    dispatcher._cache = _PerSignatureCache(dispatcher.py_func)


class _PerSignatureCache(FunctionCache):
    """A cache with separate files for each signature, so that concurrent writers of a file write the same content.

    Numba's own numbers a function's signatures in one index, without a lock. Two processes can assign the same number
    to different signatures, after which later processes load the wrong code and crash.
    """

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        key = super()._index_key(signature, codegen)
        stamp = self._impl.locator.get_source_stamp()
        digest = hashlib.sha256(repr((key, stamp, numba.__version__)).encode()).hexdigest()[:16]
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}-{digest}", stamp)
        return key


class _UnoptimizedLibrary(JITCodeLibrary):
    """LLVM IR that is optimized and assembled only as part of the outermost function.

    By default numba optimizes and assembles each function by itself, and again inside each of its callers.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _TypeInferenceWithViews(NopythonTypeInference):
    """Allow returning an array view without reference counting. A part's arrays outlive every call."""

    _name = "windy_type_inference"

    def run_pass(self, state: Any) -> bool:
        target = state.targetctx
        state.targetctx = target.subtarget(enable_nrt=True)
        super().run_pass(state)
        state.targetctx = target
        return True


class _CalleeCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [
            (_TypeInferenceWithViews if pass_class is NopythonTypeInference else pass_class, description)
            for pass_class, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


class _SinglePassLibrary(JITCodeLibrary):
    """Omits numba's preliminary optimization, whose purpose is to prune reference counting."""

    def _optimize_final_module(self) -> None:
        pass_manager, pass_builder = self.codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


class SinglePassCompiler(compiler.Compiler):
    """A faster `pipeline_class` for an outermost function in which nothing counts references."""

    def define_pipelines(self) -> Any:
        self.state.library = _SinglePassLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()
