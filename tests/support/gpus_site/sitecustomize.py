"""Python imports a module of this name at the start of every process."""

import sys

from tests.support.gpus import AfterImport

sys.meta_path.insert(0, AfterImport())
