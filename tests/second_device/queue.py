"""The device's queue of work, and the host's waits for it."""

import time
import traceback
from collections import Counter


class Queue:
    def __init__(self):
        self.waits = Counter()
        """By the line of `pretrain` that made the host wait for all queued work."""
        self.busy_until = 0.0
        self.downloads = []
        self.finished_downloads = 0

    def occupy(self, seconds):
        self.busy_until = self.end() + seconds

    def end(self):
        return max(time.perf_counter(), self.busy_until)

    def download(self, target, source):
        self.downloads.append((target, source.clone()))
        return target.fill_(float("nan") if target.is_floating_point() else 111)

    def place(self):
        return self.end(), self.finished_downloads + len(self.downloads)

    def wait_until(self, moment, downloads):
        time.sleep(max(0.0, moment - time.perf_counter()))
        while self.finished_downloads < downloads:
            target, source = self.downloads.pop(0)
            target.data.copy_(source)
            self.finished_downloads += 1

    def drain(self):
        ours = [frame for frame in traceback.extract_stack() if "/src/pretrain/" in frame.filename]
        self.waits[f"{ours[-1].filename.rpartition('/')[2]}: {ours[-1].line}" if ours else "outside"] += 1
        self.wait_until(*self.place())


QUEUE = Queue()
