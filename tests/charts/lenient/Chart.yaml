apiVersion: v2
name: lenient
description: Objects and changes that Helm 3 accepts, and that a server-side apply refuses or treats differently
version: 1.0.0
