"""The training of the learners, which `cestlearn.settings.learners` lists."""
