"""These fail if a release of numba or llvmlite changes an internal that runtime/compiler.py depends on."""

import ctypes
import re
import sys

import numba
import numpy as np
import pytest
from llvmlite import binding

from auricle.runtime import kernel as kernel_module
from auricle.runtime.kernel import inline, kernel


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_module, "_create_cache_directory", lambda: tmp_path)


@inline
def square_value(value):
    return value * value


@inline
def add_squares(source, total):
    for i in range(len(source)):
        total[i] += square_value(source[i])


@inline
def add_row_squares(rows, total):
    for row in range(len(rows)):
        add_squares(rows[row], total)


def sum_squares(rows, total):
    add_row_squares(rows, total)
    add_squares(rows[0], total)


def check_sum_of_squares(function):
    rows = np.random.default_rng(0).integers(-99, 99, (3, 67)).astype(np.float32)
    total = np.zeros(67, np.float32)
    function(rows, total)
    np.testing.assert_array_equal(total, (rows**2).sum(axis=0) + rows[0] ** 2)


def test_vectorised_helper_is_linked_once_with_small_helpers_inlined():
    compiled = kernel(sum_squares)
    check_sum_of_squares(compiled)
    assembly = compiled.inspect_llvm(compiled.signatures[0])
    definitions = re.findall(r"^define .*?^}", assembly, re.MULTILINE | re.DOTALL)
    (vectorised,) = [text for text in definitions if re.search(r"fmul <.* x float>", text)]
    assert re.match(r"define internal .*add_squares", vectorised)
    assert "square_value" not in vectorised


def test_helper_has_no_machine_code():
    check_sum_of_squares(kernel(sum_squares))
    (result,) = square_value.overloads.values()
    assert not result.target_context.codegen()._engine.is_symbol_defined(result.fndesc.mangled_name)


def test_default_pipeline_can_call_helpers():
    check_sum_of_squares(numba.njit(sum_squares))


def test_kernel_calls_a_cached_kernel():
    check_sum_of_squares(kernel(sum_squares))
    cached = kernel(sum_squares)
    check_sum_of_squares(cached)
    assert cached.stats.cache_hits
    check_sum_of_squares(kernel(lambda rows, total: cached(rows, total)))


def move_elements(matrix, indices, output):
    for i in range(len(indices)):
        output[i] = matrix[indices[i, 0], indices[i, 1]]
        matrix[indices[i, 0], np.uint64(1)] = output[-1 - i]
        matrix[-1, 0] = matrix[2][indices[i, 1]]


@pytest.mark.parametrize(
    "create_view",
    [np.copy, np.transpose, lambda matrix: matrix[::-1, ::2]],
    ids=["c_order", "fortran_order", "strided"],
)
def test_element_access_matches_numpy(create_view):
    rng = np.random.default_rng(0)
    matrix = rng.integers(-999, 999, (7, 12), np.int16)
    indices = rng.integers(-6, 6, (40, 2), np.int8)
    results = []
    for function in (move_elements, kernel(move_elements)):
        view = create_view(matrix.copy())
        output = np.arange(40.0)
        function(view, indices, output)
        results.append((view, output))
    np.testing.assert_equal(*results)


class MallocStatistics(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("allocated_bytes", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


@pytest.mark.skipif(sys.platform != "linux", reason="mallinfo2 is in glibc")
def test_pass_managers_are_freed():
    get_statistics = ctypes.CDLL(None).mallinfo2
    get_statistics.restype = MallocStatistics
    machine = binding.Target.from_default_triple().create_target_machine()
    pass_builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    initial_bytes = get_statistics().allocated_bytes
    for _ in range(2000):
        pass_builder.getModulePassManager().close()
    assert get_statistics().allocated_bytes - initial_bytes < 5e6
