"""Runs many seeds in child processes, so that a crash or a hang is a finding like any other."""

import multiprocessing
import signal
import traceback

_FORK = multiprocessing.get_context("fork")


def outcomes(check, cases, seconds, jobs=1):
    """For each case in turn, None or its fault, whose first line says what kind it is."""
    cases = list(cases)
    shares = [_in_one_child(check, cases[job::jobs], seconds) for job in range(jobs)]
    for number in range(len(cases)):
        yield next(shares[number % jobs])


def _in_one_child(check, cases, seconds):
    done = 0
    while done < len(cases):
        reader, writer = _FORK.Pipe(duplex=False)
        child = _FORK.Process(
            target=_work, args=(check, cases[done:], seconds, writer), daemon=True
        )
        child.start()
        writer.close()
        try:
            while done < len(cases):
                yield reader.recv()
                done += 1
        except EOFError:
            child.join()
            timed_out = child.exitcode == -signal.SIGPROF
            yield "a hang" if timed_out else f"a crash with exit code {child.exitcode}"
            done += 1
        finally:
            child.kill()
            child.join()
            reader.close()


def _work(check, cases, seconds, writer):
    for case in cases:
        # This timer counts processor time, so a busy machine does not set it off.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            check(case)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            details = "".join(traceback.format_exception(error, limit=-3))
            writer.send(f"{type(error).__name__} in {place.name}\n{details}")
        else:
            writer.send(None)
