"""Makes torch's timeouts outlast a pause.

torch is given a timeout of about a week. Under `Auto` we keep the program's own deadline: when it passes we ask
how long any rank was paused, grant that time, and otherwise make the wait fail as torch would have.
A timeout that we could not watch is not lengthened.
"""
