"""The page of `debugjob view` and `why --html`. Python works out what to show, and static/ draws it."""
