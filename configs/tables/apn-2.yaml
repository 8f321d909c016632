extends: apn-1
title: APN Table 2, COCO masks (the runs of apn-1)
metrics: [segm/AP, segm/AP50, segm/AP75, segm/APs, segm/APm, segm/APl]
