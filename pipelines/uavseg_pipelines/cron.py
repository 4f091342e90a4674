"""A crontab's schedule, rewritten for Kubeflow's parser, which is robfig/cron 1.2."""

import re

from uavseg.errors import UserError

MACROS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")


def to_kubeflow_cron(schedule: str) -> str:
    """Return a crontab's five fields, or a macro such as `@daily`, as a recurring run takes them.

    Kubeflow's first field is the second. It would accept `0 3 * * *` too, and run it every hour. The values
    themselves are left for Kubeflow to check.
    """
    fields = schedule.lower().split()
    if len(fields) == 1 and fields[0] in MACROS:
        return fields[0]
    if len(fields) != 5:
        raise UserError(
            f"Cannot read the schedule '{schedule}'. Give minute, hour, day, month and weekday in quotes, "
            f"without seconds, as in '30 2 * * mon', or one of {', '.join(MACROS)}."
        )
    # A crontab's Sunday is 0 or 7, and Kubeflow's only 0.
    weekdays = ("0" if each == "7" else re.sub("-7$", "-6,0", each) for each in fields.pop().split(","))
    return " ".join(["0", *fields, ",".join(weekdays)])
