"""A qemu plugin that prints four totals whenever the guest calls getppid: its instructions, those of them that use
NEON or floating-point registers, and the cache lines of data and of code that it has accessed.
A line counts once between two calls.

It is built with llvmlite, since qemu's own plugins are not packaged. The calls are those of qemu 7's interface.
"""

import subprocess

from llvmlite import binding, ir
from numba.core import cgutils

LINE_BYTES = 64  # on a Cortex-A53
_TABLE_LINES = 1 << 28  # Addresses that differ by a multiple of 16 GiB share an entry.
_ADDRESS_BITS = 48
_READ_AND_WRITE = 3
_GETPPID = 173  # on aarch64
_VECTOR_BITS = 3 << 26  # Both are set in those instructions, and in no others.
_WORD = ir.IntType(64)  # Every argument is passed in a register, so this serves for pointers too.


def build_counter(path):
    module = ir.Module()
    totals = [_define_variable(module, name, _WORD(0)) for name in ("all", "vector", "data_lines", "code_lines")]
    format_bytes = b"%lu %lu %lu %lu\n\0"
    format_string = _define_variable(
        module, "line", ir.ArrayType(ir.IntType(8), len(format_bytes))(bytearray(format_bytes))
    )
    _define_variable(module, "qemu_plugin_version", ir.IntType(32)(1)).linkage = ""
    epoch = _define_variable(module, "epoch", ir.IntType(16)(1))  # the number of getppid calls, plus 1
    on_access, on_execution = _define_line_counters(module, epoch, *totals[2:])

    on_block, builder = _define_function(module, "on_block")
    block = on_block.args[1]
    size = _emit_call(builder, "qemu_plugin_tb_n_insns", block)
    vector = cgutils.alloca_once_value(builder, _WORD(0))
    with cgutils.for_range(builder, size) as loop:
        instruction = _emit_call(builder, "qemu_plugin_tb_get_insn", block, loop.index)
        _emit_call(
            builder,
            "qemu_plugin_register_vcpu_mem_cb",
            instruction,
            on_access,
            _WORD(0),
            _WORD(_READ_AND_WRITE),
            _WORD(0),
        )
        data = _emit_call(builder, "qemu_plugin_insn_data", instruction)
        opcode = builder.zext(builder.load(builder.inttoptr(data, ir.IntType(32).as_pointer())), _WORD)
        is_vector = builder.icmp_unsigned("==", builder.and_(opcode, _WORD(_VECTOR_BITS)), _WORD(_VECTOR_BITS))
        builder.store(builder.add(builder.load(vector), builder.zext(is_vector, _WORD)), vector)
    for total, count in zip(totals[:2], (size, builder.load(vector)), strict=True):
        _emit_call(builder, "qemu_plugin_register_vcpu_tb_exec_inline", block, _WORD(0), total, count)
    extent = builder.or_(_emit_call(builder, "qemu_plugin_tb_vaddr", block), builder.shl(size, _WORD(_ADDRESS_BITS)))
    _emit_call(builder, "qemu_plugin_register_vcpu_tb_exec_cb", block, on_execution, _WORD(0), extent)
    builder.ret(_WORD(0))

    on_syscall, builder = _define_function(module, "on_syscall")
    with builder.if_then(builder.icmp_signed("==", on_syscall.args[2], _WORD(_GETPPID))):
        _emit_call(builder, "dprintf", _WORD(1), format_string, *map(builder.load, totals))
        builder.store(builder.add(builder.load(epoch), ir.IntType(16)(1)), epoch)
    builder.ret(_WORD(0))

    install, builder = _define_function(module, "qemu_plugin_install")
    _emit_call(builder, "qemu_plugin_register_vcpu_tb_trans_cb", install.args[0], on_block)
    _emit_call(builder, "qemu_plugin_register_vcpu_syscall_cb", install.args[0], on_syscall)
    builder.ret(_WORD(0))

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(reloc="pic", codemodel="small")
    path.with_suffix(".o").write_bytes(machine.emit_object(binding.parse_assembly(str(module))))
    subprocess.run(["ld", "-shared", "-o", path, path.with_suffix(".o")], check=True)
    return path


def _define_line_counters(module, epoch, data_total, code_total):
    """Returns the callbacks for a memory access and for the execution of a block."""
    last_epochs = _define_variable(module, "last_epochs", ir.ArrayType(epoch.value_type, _TABLE_LINES)(None))

    def emit_count(builder, address, total):
        index = builder.urem(builder.udiv(address, _WORD(LINE_BYTES)), _WORD(_TABLE_LINES))
        entry = builder.gep(last_epochs, [_WORD(0), index])
        with builder.if_then(builder.icmp_unsigned("!=", builder.load(entry), builder.load(epoch))):
            builder.store(builder.load(epoch), entry)
            builder.store(builder.add(builder.load(total), _WORD(1)), total)

    on_access, builder = _define_function(module, "on_access")
    emit_count(builder, on_access.args[2], data_total)
    builder.ret(_WORD(0))

    on_execution, builder = _define_function(module, "on_execution")
    extent = on_execution.args[1]  # the block's address, and above it the instruction count
    start = builder.and_(extent, _WORD((1 << _ADDRESS_BITS) - 1))
    end = builder.add(start, builder.mul(builder.lshr(extent, _WORD(_ADDRESS_BITS)), _WORD(4)))
    with cgutils.for_range_slice(builder, builder.and_(start, _WORD(-LINE_BYTES)), end, _WORD(LINE_BYTES)) as loop:
        emit_count(builder, loop[0], code_total)
    builder.ret(_WORD(0))
    return on_access, on_execution


def _define_variable(module, name, value):
    variable = ir.GlobalVariable(module, value.type, name)
    variable.initializer = value
    variable.linkage = "internal"
    return variable


def _define_function(module, name):
    function = ir.Function(module, ir.FunctionType(_WORD, [_WORD] * 3), name)
    return function, ir.IRBuilder(function.append_basic_block())


def _emit_call(builder, name, *values):
    function_type = ir.FunctionType(_WORD, [value.type for value in values], var_arg=name == "dprintf")
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)
