"""Our declarations of cuFile, against a stand-in that is compiled with NVIDIA's header."""

import os

import pytest
import torch

from mycoll._weights import cufile
from programs import NVIDIA_PACKAGES, output_of

STAND_IN = """
#include <cufile.h>
#include <unistd.h>
CUfileError_t cuFileDriverOpen() { return {}; }
CUfileError_t cuFileDriverGetProperties(CUfileDrvProps_t* properties) {
  unsigned kinds = 1 << CU_FILE_LUSTRE_SUPPORTED | 1 << CU_FILE_NVME_SUPPORTED;
  properties->nvfs = {2, 3, ~0UL, ~0UL, kinds, ~0U};
  return {};
}
CUfileError_t cuFileHandleRegister(CUfileHandle_t* handle, CUfileDescr_t* file) {
  if (file->type != CU_FILE_HANDLE_TYPE_OPAQUE_FD || file->fs_ops) return {CU_FILE_INVALID_VALUE};
  *handle = new int(file->handle.fd);
  return {};
}
void cuFileHandleDeregister(CUfileHandle_t handle) { delete (int*)handle; }
CUfileError_t cuFileBufRegister(const void*, size_t, int) { return {CU_FILE_DEVICE_NOT_SUPPORTED}; }
ssize_t cuFileRead(CUfileHandle_t handle, void* base, size_t size, off_t start, off_t offset) {
  if (size == 0) return -CU_FILE_IO_NOT_SUPPORTED;
  return pread(*(int*)handle, (char*)base + offset, size, start);
}
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    header = next(NVIDIA_PACKAGES.glob("cu[0-9]*/include/cufile.h"), None)
    if header is None:
        pytest.skip("this torch did not bring cuFile's header")
    library = tmp_path_factory.mktemp("cufile") / "libcufile.so"
    options = "-shared", "-fPIC", "-xc++", "-I", header.parent, "-o", library
    output_of(os.environ.get("CXX", "c++"), *options, "-", input=STAND_IN)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cufile, "LIBRARY", str(library))
        return cufile.Driver()


def test_the_supported_storage_is_named(driver):
    assert driver.storage_kinds == ["Lustre", "NVMe"]


def test_a_read_beyond_4_gibibytes_arrives(driver, tmp_path):
    buffer, start = torch.zeros(8, dtype=torch.uint8), 5 << 30
    with (tmp_path / "file").open("w+b") as file, driver.registered_file(file.fileno()) as handle:
        os.pwrite(file.fileno(), b"\1\2\3", start)
        assert driver.read(handle, buffer, start, 8) == 3
    assert buffer.tolist() == [1, 2, 3, 0, 0, 0, 0, 0]


def test_each_kind_of_error_is_put_into_words(driver):
    buffer = torch.zeros(8, dtype=torch.uint8)
    with pytest.raises(OSError, match="5009: this GPU is not"), driver.registered_buffer(buffer):
        pass
    with driver.registered_file(-1) as handle:
        with pytest.raises(OSError, match="Bad file descriptor"):
            driver.read(handle, buffer, 0, 8)
        with pytest.raises(OSError, match="5008: this file system is not"):
            driver.read(handle, buffer, 0, 0)


def test_it_is_not_started_unless_it_is_installed_or_configured(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(cufile, "KERNEL_MODULE", tmp_path / "absent")
    monkeypatch.setattr(cufile, "LIBRARY", "libabsent.so")
    with pytest.raises(OSError, match="nvidia-fs module is not loaded"):
        cufile.open_driver.__wrapped__()
    os.environ["CUFILE_USE_PCIP2PDMA"] = "true"
    with pytest.raises(OSError, match=r"libabsent\.so"):
        cufile.open_driver.__wrapped__()
