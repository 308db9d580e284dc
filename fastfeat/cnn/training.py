"""Runs epochs of the compiled training loop, on one thread or several."""

from __future__ import annotations

import math
from threading import Barrier

from fastfeat.cnn.loops import Epoch, train
from fastfeat.cnn.network import BLOCK, Array, Network, aligned_zeros, pack
from fastfeat.cnn.optimizers import Optimizer
from fastfeat.kernels.dispatch import matmul_pointer
from fastfeat.kernels.jit import run_stoppably

_MAX_SHARDS = 8
_COST_FOR_A_THREAD = 4e6  # multiply-adds forwards in each batch; less is not worth the waiting
_COST_OF_A_CALL = 1e9  # Ctrl-C is felt only between calls


class Trainer:
    """An optimiser's state, and the threads' working memory."""

    def __init__(
        self,
        network: Network,
        kernels: list[Array],
        biases: list[Array],
        *,
        adam: bool,
        momentum: float,
        weight_decay: float,
        batch_size: int,
        n_threads: int,
    ) -> None:
        # The shards depend on the batch size alone, so the thread count changes no sum.
        self._n_shards = min(math.ceil(batch_size / BLOCK), _MAX_SHARDS)
        self._network, self._batch_cost = network, batch_size * network.cost
        n_threads = min(n_threads, self._n_shards, int(self._batch_cost / _COST_FOR_A_THREAD) or 1)
        self._memory = aligned_zeros(n_threads, 2, network.n_values)
        self.optimizer = Optimizer(
            adam,
            momentum,
            weight_decay,
            parameters=pack(network, kernels, biases, transposed=False),
            transposed=pack(network, kernels, biases, transposed=True),
            gradients=aligned_zeros(self._n_shards, network.n_parameters),
            velocity=aligned_zeros(network.n_parameters),
            squares=aligned_zeros(network.n_parameters),
        )

    def run(self, epoch: Epoch) -> None:
        """Train on every batch of the epoch, and fill in its losses and guesses."""
        n_phases, n_shards, n_threads = 2 * len(epoch.rates), self._n_shards, len(self._memory)
        job = matmul_pointer(), self._network, self.optimizer, epoch

        def do(thread: int, first_task: int, last_task: int) -> None:
            values, deltas = self._memory[thread]
            train(*job, values, deltas, first_task, last_task)

        if n_threads == 1:
            n_tasks = n_phases * n_shards
            chunk = math.ceil(2 * n_shards * _COST_OF_A_CALL / self._batch_cost)
            for first in range(0, n_tasks, chunk):
                do(0, first, min(first + chunk, n_tasks))
            return

        barrier = Barrier(n_threads)

        def work(thread: int) -> None:
            first, last = n_shards * thread // n_threads, n_shards * (thread + 1) // n_threads
            for phase in range(n_phases):
                barrier.wait()
                do(thread, phase * n_shards + first, phase * n_shards + last)

        do(0, 0, 0)  # compile here, where Ctrl-C can interrupt it
        run_stoppably(work, n_threads, barrier.abort)
