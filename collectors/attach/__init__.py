"""Recording a Python server through the probes in its processes.

Start at `collector`, which follows the probes from their first word to detaching. `local` puts them
into a server on this machine, and `search` tries several processes while it is not yet known which
of them serves. `bursts` carries out a kernel burst, and `adapter_file` reads a user's adapter.
"""
