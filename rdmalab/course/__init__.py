"""What the lessons use besides the kit itself: exercises, predictions and published figures."""

from rdmalab.course.lesson import Lesson

__all__ = ["Lesson"]
