import os

import pytest


@pytest.fixture
def _unsynced(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
