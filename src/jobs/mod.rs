//! Jobs over files: records in, results out in order, and one way to resume.
