"""Jobs on Hadoop YARN, through Hadoop's own client libraries."""
