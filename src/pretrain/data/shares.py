"""How a global batch is cut among ranks and micro-batches."""

from dataclasses import dataclass


def even_part(whole: range, parts: int, index: int) -> range:
    """Parts differ by at most one in length, the longer ones first."""
    length, longer = divmod(len(whole), parts)
    start = index * length + min(index, longer)
    return whole[start : start + length + (index < longer)]


@dataclass(frozen=True)
class Shares:
    batch_size: int
    ranks: int
    most_at_once: int

    @property
    def accumulation(self) -> int:
        """Micro-batches in a step: the same on every rank."""
        return -(-len(self.of_rank(0)) // self.most_at_once)

    def of_rank(self, rank: int) -> range:
        return even_part(range(self.batch_size), self.ranks, rank)

    def positions(self, rank: int, micro_batch: int) -> range:
        """Empty where a rank has fewer images than micro-batches."""
        return even_part(self.of_rank(rank), self.accumulation, micro_batch)

    @property
    def loss_weight(self) -> float:
        """Makes summed losses the mean over the global batch, once ranks and micro-batches are averaged."""
        return self.ranks * self.accumulation / self.batch_size

    def __str__(self) -> str:
        def span(low: int, high: int) -> str:
            return f"{high:,}" if low == high else f"{low:,} or {high:,}"

        sizes = span(len(self.positions(self.ranks - 1, self.accumulation - 1)), len(self.positions(0, 0)))
        ranks = f"{self.ranks:,} rank{'s' * (self.ranks > 1)}"
        micro_batches = f"{self.accumulation} micro-batch{'es' * (self.accumulation > 1)}"
        return f"{self.batch_size:,} = {ranks} x {micro_batches} x {sizes} images"
