"""The lock that core, the libraries and the plugins hold across `fork`."""

import os
import signal
import threading
import weakref

import pytest

from opdock_core.planning import ForkSafeLock

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")


def child_can_take(lock, fork):
    child = None
    try:
        if (child := fork()) == 0:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            with lock:
                os._exit(0)
    finally:
        if child == 0:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def test_a_child_takes_a_lock_that_another_thread_held_at_the_fork():
    lock, held, forked = ForkSafeLock(), threading.Event(), threading.Event()

    def hold():
        with lock:
            held.set()
            forked.wait()

    threading.Thread(target=hold).start()
    held.wait()
    try:
        assert child_can_take(lock, os.fork)
    finally:
        forked.set()


def test_a_child_leaves_the_block_that_it_was_forked_in():
    lock, parent = ForkSafeLock(), os.getpid()

    def fork():
        try:
            with lock:
                child = os.fork()
        except RuntimeError:
            if os.getpid() != parent:
                os._exit(1)
            raise
        return child

    assert child_can_take(lock, fork)


def test_it_admits_its_holder_again_and_no_other_thread():
    lock, order = ForkSafeLock(), []

    def take():
        with lock:
            order.append("other")

    other = threading.Thread(target=take)
    with lock, lock:
        other.start()
        other.join(0.05)
        order.append("holder")
    other.join()
    assert order == ["holder", "other"]


def test_a_lock_dies_with_its_owner():
    reference = weakref.ref(ForkSafeLock())
    assert reference() is None
