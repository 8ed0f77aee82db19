"""What PyTorch's test suite needs of expecttest in order to load. conda-forge has no package."""
import unittest

ACCEPT = False


class TestCase(unittest.TestCase):
    def assertExpectedInline(self, actual, expected, skip=0):
        self.assertMultiLineEqual(expected, actual)
