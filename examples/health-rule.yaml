# Tells every cluster how to judge a kind that has no standard conditions. Try it with `towline health --rules`.
apiVersion: towline.dev/v1
kind: HealthRule
metadata:
  name: database
spec:
  group: db.example.com
  kind: Database
  cel: |
    !has(obj.status) ? {"status": "Progressing", "message": "its operator has not seen it yet"} :
    {"status": obj.status.phase == "Running" ? "Healthy" : "Degraded", "message": obj.status.phase}
