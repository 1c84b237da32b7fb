"""Data sets that are drawn, not stored: (class, instance) gives the pixels."""

from pretrain.formulas.exfractaldb import OFDB3D, ExFractalDB
from pretrain.formulas.formula import Formula
from pretrain.formulas.fractaldb import OFDB, FractalDB
from pretrain.formulas.named import NAMED_FORMULAS
from pretrain.formulas.rcdb import RCDB
from pretrain.formulas.visualatom import VisualAtom

__all__ = ["NAMED_FORMULAS", "OFDB", "OFDB3D", "RCDB", "ExFractalDB", "Formula", "FractalDB", "VisualAtom"]
