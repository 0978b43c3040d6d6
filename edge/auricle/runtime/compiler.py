"""The compiler pipeline and the cache of kernels, which depend on numba's internals.

By default, numba optimises a helper and generates its machine code, and does both again in each of its direct and
indirect callers. Here, machine code is generated only for kernels, and a large helper is optimised once: it is linked
into the optimised kernel as an internal function. Small helpers are still inlined before optimisation.
"""

import contextlib
import functools
import logging
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
from llvmlite.binding import newpassmanagers
from numba.core import cgutils, typed_passes, types, untyped_passes
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower

log = logging.getLogger(__name__)
_MAX_INLINED_INSTRUCTIONS = 300
# Kernels have no closures, `with` blocks, array expressions or reference counts, and nothing reads their annotations.
_UNUSED_PASSES = (
    untyped_passes.InlineClosureLikes,
    untyped_passes.WithLifting,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
)

# llvmlite 0.50 never frees a pass manager, because the empty `_dispose` of another base class hides this one.
newpassmanagers.ModulePassManager._dispose = newpassmanagers.NewPassManager._dispose
newpassmanagers.FunctionPassManager._dispose = newpassmanagers.NewPassManager._dispose


class _Callee(NamedTuple):
    """An optimised function. Its bitcode takes a fraction of the memory of an LLVM module."""

    bitcode: bytes
    is_inlined: bool
    dependencies: tuple["_Callee", ...]  # the functions that it still calls, each after its own dependencies


def _serialize_module(module: Any, dependencies: tuple[_Callee, ...] = ()) -> _Callee:
    assembly = str(module)
    is_inlined = assembly.count("\n  ") <= _MAX_INLINED_INSTRUCTIONS and "vector.body" not in assembly
    return _Callee(module.as_bitcode(), is_inlined, dependencies)


@functools.cache
def _get_callee(library: Any) -> _Callee:
    if isinstance(library, _HelperLibrary):
        return library.callee
    return _serialize_module(library._get_module_for_linking())


def _link_callees(module: Any, callees: tuple[_Callee, ...]) -> None:
    """LLVM links a `linkonce_odr` function only if it is already referenced, so callers go first."""
    for callee in reversed(callees):
        module.link_in(llvm.parse_bitcode(callee.bitcode))


def _set_linkage(module: Any, old_linkage: str, new_linkage: str) -> None:
    for function in module.functions:
        if not function.is_declaration and function.linkage.name == old_linkage:
            function.linkage = new_linkage


class _Library(JITCodeLibrary):
    def add_ir_module(self, ir_module: Any) -> None:
        """Omits numba's function passes, which the module pipeline repeats."""
        self._final_module.link_in(llvm.parse_assembly(str(ir_module)))

    def _optimize_module(self) -> tuple[_Callee, ...]:
        """Inline the small callees and optimise. Returns the callees that remain to be linked."""
        dependencies: list[_Callee] = []
        for callee in map(_get_callee, dict.fromkeys(self._linking_libraries)):
            dependencies += callee.dependencies
            if callee.is_inlined:
                _link_callees(self._final_module, (callee,))
            else:
                dependencies.append(callee)
        self._final_module.verify()
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)
        return tuple(dict.fromkeys(dependencies))


class _HelperLibrary(_Library):
    """Has no machine code, so it has no entry point and no environment variable to set."""

    def finalize(self) -> None:
        dependencies = self._optimize_module()
        with self._final_module as module:
            _set_linkage(module, "external", "linkonce_odr")
            self.callee = _serialize_module(module, dependencies)
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> "_HelperLibrary":
        return self

    def set_env(self, env_name: str, env: Any) -> None:
        """numba calls this on `codegen`."""

    def _get_module_for_linking(self) -> Any:
        """For a caller that numba's default pipeline compiles."""
        module = llvm.parse_bitcode(self.callee.bitcode)
        _link_callees(module, self.callee.dependencies)
        return module


class _KernelLibrary(_Library):
    def finalize(self) -> None:
        self._codegen._check_llvm_bugs()
        _link_callees(self._final_module, self._optimize_module())
        _set_linkage(self._final_module, "linkonce_odr", "internal")
        # Constant arguments are propagated into the callees. Unused arguments and error checks are removed.
        pass_manager = llvm.create_new_module_pass_manager()
        pass_manager.add_ipsccp_pass()
        pass_manager.add_dead_arg_elimination_pass()
        pass_manager.add_global_dead_code_eliminate_pass()
        pass_manager.add_instruction_combine_pass()
        pass_manager.add_simplify_cfg_pass()
        pass_manager.run(self._final_module, self._codegen._pass_builder())
        self._finalize_final_module()

    def serialize_using_object_code(self) -> Any:
        state = super().serialize_using_object_code()
        self._shared_module = None  # This copy of the module is created again if another kernel calls this one.
        return state


class _ElementAccessLower(Lower):
    """Addresses an array element directly. numba would first copy the array's descriptor to the stack."""

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if not self._is_element_access(value, index):
            return super().lower_getitem(resty, expr, value, index, signature)
        element = self.builder.load(self._emit_element_pointer(value, index))
        return self.context.cast(self.builder, element, self.typeof(value.name).dtype, resty)

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> Any:
        if not self._is_element_access(target_var, index_var):
            return super().lower_setitem(target_var, index_var, value_var, signature)
        element = self._cast_var(value_var, self.typeof(target_var.name).dtype)
        return self.builder.store(element, self._emit_element_pointer(target_var, index_var))

    def _get_index_types(self, index_var: Any) -> Any:
        index_type = self.typeof(index_var.name)
        return index_type if isinstance(index_type, types.BaseTuple) else [index_type]

    def _is_element_access(self, array_var: Any, index_var: Any) -> bool:
        array_type = self.typeof(array_var.name)
        index_types = self._get_index_types(index_var)
        return (
            isinstance(array_type, types.Array)
            and isinstance(array_type.dtype, types.Integer | types.Float)
            and array_type.aligned
            and array_type.ndim == len(index_types)
            and all(isinstance(axis_type, types.Integer) for axis_type in index_types)
            and not self.context.enable_boundscheck
        )

    def _emit_element_pointer(self, array_var: Any, index_var: Any) -> Any:
        from numba.np.arrayobj import fix_integer_index  # Slow to import, and not needed to load a cached kernel.

        builder = self.builder
        array_type = self.typeof(array_var.name)
        array = self.loadvar(array_var.name)
        get_field = functools.partial(self.context.data_model_manager[array_type].get, builder, array)
        shape = cgutils.unpack_tuple(builder, get_field("shape"))
        strides = cgutils.unpack_tuple(builder, get_field("strides")) if array_type.layout == "A" else None
        index = self.loadvar(index_var.name)
        is_tuple = isinstance(self.typeof(index_var.name), types.BaseTuple)
        index_values = cgutils.unpack_tuple(builder, index) if is_tuple else [index]
        axes = zip(self._get_index_types(index_var), index_values, shape, strict=True)
        indices = [fix_integer_index(self.context, builder, *axis) for axis in axes]
        return cgutils.get_item_pointer2(
            self.context, builder, get_field("data"), shape, strides, array_type.layout, indices
        )


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):
    _name = "auricle_lowering"
    lowering_class = _ElementAccessLower


class KernelCompiler(Compiler):
    """The `pipeline_class` of kernels and of their helpers. A helper is a function without a CPython wrapper."""

    def define_pipelines(self) -> list[Any]:
        state = self.state
        library_type = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library_type(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_LoweringPass if pass_type is typed_passes.NativeLowering else pass_type, description)
            for pass_type, description in pipeline.passes
            if pass_type not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, func: Any) -> Any:
        """Releases the intermediate representations, which numba would keep for inspection."""
        result = super().compile_extra(func)
        result.fndesc.typemap = None
        result.fndesc.calltypes = None
        return result._replace(call_helper=None, metadata=None)


class _FaultTolerantCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Without numba's refresh of the whole compiler, which loading does not need:
            # that would double the start-up time.
            compiled_function = self._load_overload(sig, target_context)
        except Exception:  # A damaged pickle can raise anything.
            compiled_function = None
            with contextlib.suppress(OSError):
                self.flush()
        if compiled_function is None:
            _log_compilation()
        return compiled_function

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs only the next start's time.
            super().save_overload(sig, data)


@functools.cache
def _log_compilation() -> None:
    log.info("compiling kernels for this machine; they are cached for later runs")


def enable_cache(dispatcher: Any, directory: Path) -> None:
    """Cache the machine code of `dispatcher` in `directory`."""
    # numba reads this setting when a cache is created. It is restored for the host program's own kernels.
    config: Any = numba.config
    previous_directory = config.CACHE_DIR
    config.CACHE_DIR = str(directory)
    try:
        dispatcher._cache = _FaultTolerantCache(dispatcher.py_func)
    finally:
        config.CACHE_DIR = previous_directory
