extends: apn-5
title: APN Table 6, WAD masks (the runs of apn-5)
metrics: [segm/AP, segm/AP50, segm/AP75, segm/APs, segm/APm, segm/APl]
per_class: segm
