"""From the user's table to the subject-sorted sample that every estimator takes."""
