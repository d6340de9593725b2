plugin_id: notes
name: Notes
version: 1.0
description: Measure and tidy short texts.
tags: [text]
