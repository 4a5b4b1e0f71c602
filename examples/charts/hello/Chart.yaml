apiVersion: v2
name: hello
description: Serves one greeting over HTTP
version: 0.1.0
appVersion: "1.37"
