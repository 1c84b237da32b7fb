import signal

import pytest

from pretrain.recovery.verdicts import root_cause, silent_end, verdict_of


def raising(message, who="rank 4"):
    def work():
        raise RuntimeError(message)

    return verdict_of(work, who)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_each_library_says_in_its_own_way_that_memory_ran_out(message):
    assert raising(message).kind == "out_of_memory"


def test_a_rank_that_nccl_aborts_is_blamed_only_if_no_other_has_a_cause():
    aborted = silent_end("rank 0", -signal.SIGABRT)
    assert root_cause([aborted, raising("a bit flipped")]).summary.startswith("rank 4 failed")
    assert root_cause([aborted, silent_end("rank 4", -signal.SIGSEGV)]).summary == "rank 4 was killed by SIGSEGV"
    assert root_cause([raising("Connection reset by peer"), aborted]).summary == "rank 0 was killed by SIGABRT"
