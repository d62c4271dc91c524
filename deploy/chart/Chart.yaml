apiVersion: v2
name: wharfinger
description: A storage provisioner whose backends are WebAssembly plugins
type: application
version: 0.1.0
appVersion: 0.1.0
