from tests.workers.conftest import fleet

__all__ = ["fleet"]
