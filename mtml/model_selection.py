"""Where pickles of the first release look for the splitter."""

from mtml.tuning.folds import TaskStratifiedKFold as TaskStratifiedKFold
