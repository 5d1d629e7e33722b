"""Two pods' logs, as each log service exports them."""

import csv
import io
import json
import re
from datetime import datetime, timedelta, timezone

from tests.support.logs import vllm_run

GOOD, POOR = (0.9, 0.7, 0.4), (0.3, 0.1, 0.1)


def records(**logs):
    """Of (time, pod, line), with the pods' lines in turns."""
    start = datetime(2026, 3, 1, 12, tzinfo=timezone.utc)
    rows = zip(*(log.splitlines() for log in logs.values()), strict=True)
    return [
        (start + timedelta(seconds=10 * (n // 2)), pod.replace("_", "-"), line)
        for n, lines in enumerate(rows)
        for pod, line in zip(logs, lines, strict=True)
    ]


def table(header, rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows])
    return text.getvalue()


def each(template):
    def export(rows):
        lines = (
            template.format(iso=f"{t:%Y-%m-%dT%H:%M:%S}Z", ms=ms(t), pod=pod, line=line)
            for t, pod, line in rows
        )
        return "".join(f"{line}\n" for line in lines)

    return export


def json_lines(record):
    return lambda rows: "".join(f"{json.dumps(record(*row))}\n" for row in rows)


def ms(time):
    return round(time.timestamp() * 1000)


def loki(rows):
    streams = [
        {
            "stream": {"namespace": "prod", "pod": pod},
            "values": [[f"{ms(t)}000000", line] for t, own, line in rows if own == pod],
        }
        for pod in sorted({pod for _, pod, _ in rows})
    ]
    return json.dumps({"status": "success", "data": {"resultType": "streams", "result": streams}})


def grafana(rows):
    return [{"line": x, "timestamp": f"{ms(t)}000000", "fields": {"pod": p}} for t, p, x in rows]


def fluent_bit(time, pod, line):
    return {"time": f"{time}", "log": f"{line}\n", "kubernetes": {"pod_name": pod, "host": "n1"}}


EXPORTS = {
    "stern": each("{pod} server {line}"),
    "stern-all-namespaces": each("prod {pod} kserve-container {iso} {line}"),
    "stern-in-colour": each("\x1b[96m{pod}\x1b[0m \x1b[36mserver\x1b[0m {line}"),
    "stern-json": json_lines(lambda t, p, x: {"message": x, "podName": p, "containerName": "llm"}),
    "kubetail": each("[{pod}] {line}"),
    "pm2": each("0|{pod}  | {line}"),
    "splunk": lambda rows: table(
        ["_raw", "_time", "host", "source"],
        [(x, t, "n1", f"/var/log/pods/prod_{p}_1f/server/0.log") for t, p, x in rows],
    ),
    "logcli": each('{iso} {{detected_level="info", pod="{pod}"}} {line}'),
    "logcli-jsonl": json_lines(
        lambda t, p, x: {"labels": {"pod": p}, "line": x, "timestamp": ms(t)}
    ),
    "aws-logs-tail": each("{iso} ecs/llm/{pod} {line}"),
    "aws-text": each("EVENTS\t38117\t{ms}\t{pod}\t{line}\t{ms}"),
    "aws-json": lambda rows: json.dumps(
        {"events": [{"logStreamName": p, "timestamp": ms(t), "message": x} for t, p, x in rows]},
        indent=4,
    ),
    "insights-csv": lambda rows: table(
        ["@timestamp", "@message", "@logStream"], [(t, x, p) for t, p, x in rows]
    ),
    "insights-json": lambda rows: json.dumps(
        {
            "results": [
                [{"field": "@message", "value": x}, {"field": "@logStream", "value": p}]
                for _, p, x in rows
            ]
        }
    ),
    "container-insights": lambda rows: table(
        ["timestamp", "message"], [(ms(row[0]), json.dumps(fluent_bit(*row))) for row in rows]
    ),
    "grafana-csv": lambda rows: table(
        ["labels", "Time", "Line", "tsNs", "id"],
        [(json.dumps({"pod": p}), t, x, ms(t), n) for n, (t, p, x) in enumerate(rows)],
        quoting=csv.QUOTE_ALL,
    ),
    "grafana-json": lambda rows: json.dumps(grafana(rows)),
    "fenced-json": lambda rows: f"Slow:\n```json\n{json.dumps(grafana(rows), indent=2)}\n```\n",
    "spreadsheet": lambda rows: (
        "sep=;\nLogs\n\n" + table(["Time", "Pod", "Line"], rows, delimiter=";")
    ),
    "unnamed-column": lambda rows: table(["when", "pod_name", "what"], rows, delimiter="\t"),
    "unquoted-csv": lambda rows: "Time,pod,Line\n" + each("{iso},{pod},{line}")(rows),
    "rows-without-header": each('{iso},{pod},"{line}"'),
    "loki": loki,
    "fluent-bit": json_lines(fluent_bit),
    "google-cloud": lambda rows: json.dumps(
        [{"textPayload": x, "resource": {"labels": {"pod_name": p}}} for _, p, x in rows]
    ),
    "elasticsearch": lambda rows: json.dumps(
        {"hits": {"hits": [{"_id": f"{ms(r[0])}a", "_source": fluent_bit(*r)} for r in rows]}}
    ),
}
TWO_PODS = records(llm_aaa=vllm_run(shares=GOOD), llm_bbb=vllm_run(shares=POOR))


def by_pod(result):
    pods = (re.search(r"llm-(aaa|bbb)", run["label"])[1] for run in result["runs"])
    own = ((run["accept_length"], run["step_ms"], run["windows"]) for run in result["runs"])
    return sorted(zip(pods, own, strict=True))
